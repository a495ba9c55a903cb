"""How updates reach the server: plain, summed, sharded, encrypted, or shared by two servers."""
