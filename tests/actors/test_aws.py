"""Ray's own node provider with cluster.yaml, against moto in this process. Nothing is launched."""

import copy
import runpy
from fnmatch import fnmatch
from pathlib import Path

import boto3
import pytest
import yaml
from botocore.client import BaseClient
from moto import mock_aws

ROOT = Path(__file__).parents[2]
STACK = yaml.safe_load((ROOT / "deploy/aws/role.yaml").read_text())["Resources"]
STATEMENTS = STACK["Role"]["Properties"]["Policies"][0]["PolicyDocument"]["Statement"]
attach = runpy.run_path(str(ROOT / "deploy/aws/attach_store.py"))["attach"]


def is_allowed(action, resource="*"):
    return any(
        any(fnmatch(action, allowed) for allowed in each["Action"])
        and fnmatch(resource, each["Resource"])
        for each in STATEMENTS
    )


class Cloud:
    """Records the rights that each call needs, with those that AWS checks on its behalf."""

    def __init__(self, monkeypatch):
        self.needed, original = set(), BaseClient._make_api_call
        self.ec2 = boto3.client("ec2", region_name="us-west-2")
        image = self.ec2.describe_images()["Images"][0]["ImageId"]

        def recorded(client, operation, parameters):
            self.needed.add((f"{client.meta.service_model.service_name}:{operation}", "*"))
            if "TagSpecifications" in parameters:
                self.needed.add(("ec2:CreateTags", "*"))
            if "IamInstanceProfile" in parameters:
                self.needed.add(("iam:PassRole", "*"))
            if "InstanceMarketOptions" in parameters:
                self.needed.add(("iam:CreateServiceLinkedRole", "*"))
            name = parameters.get("ImageId", "")
            if name.startswith("resolve:ssm:"):  # which moto does not resolve
                self.needed.add(
                    ("ssm:GetParameters", f"arn:aws:ssm:us-west-2::parameter{name[12:]}")
                )
                parameters = parameters | {"ImageId": image}
            return original(client, operation, parameters)

        monkeypatch.setattr(BaseClient, "_make_api_call", recorded)

    def ray_up(self):
        """As far as the user's own credentials take it."""
        from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
        from ray.autoscaler._private.util import prepare_config

        profile = STACK["Profile"]["Properties"]["InstanceProfileName"]
        boto3.client("iam").create_instance_profile(InstanceProfileName=profile)
        config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
        self.config = AWSNodeProvider.bootstrap_config(config)
        self.provider = AWSNodeProvider(self.config["provider"], self.config["cluster_name"])

    def launch(self, kind, **changes):
        node = copy.deepcopy(self.config["available_node_types"][kind]["node_config"]) | changes
        tags = {"ray-node-type": "worker", "ray-user-node-type": kind}
        tags["ray-launch-config"] = repr(changes)
        (instance,) = self.provider.create_node(node, tags, 1)
        return instance


@pytest.fixture
def cloud(monkeypatch, tmp_path):
    from ray.autoscaler._private.aws import utils

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-west-2")
    for cache in (utils.resource_cache, utils.client_cache):
        cache.cache_clear()
    with mock_aws():
        cloud = Cloud(monkeypatch)
        cloud.ray_up()
        yield cloud


@pytest.mark.slow
def test_the_heads_role_allows_every_call_that_the_head_makes(cloud):
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

    head = cloud.launch("head")
    (described,) = cloud.ec2.describe_instances(InstanceIds=[head])["Reservations"][0]["Instances"]
    assert described["IamInstanceProfile"]["Arn"].endswith("/flray-head")

    cloud.needed.clear()
    AWSNodeProvider.fillout_available_node_types_resources(cloud.config)
    attach(cloud.ec2, "flray", head)
    workers = [cloud.launch(kind) for kind in ("gpu", "cpu")]
    assert {*cloud.provider.non_terminated_nodes({})} == {head, *workers}
    for worker in workers:
        cloud.provider.set_node_tags(worker, {"ray-node-status": "up-to-date"})
        assert cloud.provider.internal_ip(worker)
    cloud.provider.terminate_nodes(workers)
    assert cloud.provider.non_terminated_nodes({}) == [head]

    assert {"ec2:RunInstances", "ssm:GetParameters"} <= {action for action, _ in cloud.needed}
    assert [need for need in cloud.needed if not is_allowed(*need)] == []
    assert not is_allowed("iam:PassRole")


@pytest.mark.slow
def test_the_store_outlives_its_head_and_follows_the_next_to_another_zone(cloud):
    subnets = cloud.config["available_node_types"]["head"]["node_config"]["SubnetIds"]

    def new_head(subnet, kind):
        for old in cloud.provider.non_terminated_nodes({}):
            cloud.ec2.terminate_instances(InstanceIds=[old])
            mine = [{"Name": "attachment.instance-id", "Values": [old]}]
            for volume in cloud.ec2.describe_volumes(Filters=mine)["Volumes"]:  # as AWS would
                cloud.ec2.detach_volume(
                    VolumeId=volume["VolumeId"], InstanceId=old, Device="/dev/sdf"
                )
        head = cloud.launch("head", SubnetIds=[subnet], InstanceType=kind)
        volume = attach(cloud.ec2, "flray", head)
        assert attach(cloud.ec2, "flray", head) == volume
        return cloud.ec2.describe_volumes(VolumeIds=[volume])["Volumes"][0]

    first, same = new_head(subnets[0], "r6i.xlarge"), new_head(subnets[0], "r6i.2xlarge")
    assert first["VolumeId"] == same["VolumeId"]
    cloud.needed.clear()
    moved = new_head(subnets[1], "r6i.xlarge")
    assert is_allowed("ec2:CreateSnapshot") and ("ec2:CreateSnapshot", "*") in cloud.needed
    (snapshot,) = cloud.ec2.describe_snapshots(SnapshotIds=[moved["SnapshotId"]])["Snapshots"]
    assert snapshot["VolumeId"] == first["VolumeId"]
    assert moved["AvailabilityZone"] != first["AvailabilityZone"]
