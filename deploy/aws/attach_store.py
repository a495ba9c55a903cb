"""Attaches the cluster's store volume to this head, and prints its device.

Ray replaces the head whenever its `node_config` changes, so MLflow's files need a volume that is
not the head's own. It is found by a tag, and made if there is none.
"""

from pathlib import Path
from typing import Any

import boto3
import yaml

TAG = "flray-store"
COPY_TAG = "flray-store-copy"
GIGABYTES = 200
PATIENT = {"Delay": 5, "MaxAttempts": 1440}


def attach(ec2: Any, cluster: str, instance: str) -> str:
    """Returns the volume's id."""
    (head,) = ec2.describe_instances(InstanceIds=[instance])["Reservations"][0]["Instances"]
    zone = head["Placement"]["AvailabilityZone"]
    found = ec2.describe_volumes(Filters=[{"Name": f"tag:{TAG}", "Values": [cluster]}])["Volumes"]
    volume = max(found, key=copy_number, default=None)
    if volume and any(each["InstanceId"] == instance for each in volume["Attachments"]):
        return volume["VolumeId"]
    if volume:  # the head before may still be shutting down
        wait(ec2, "volume_available", VolumeIds=[volume["VolumeId"]])
    if not volume or volume["AvailabilityZone"] != zone:
        volume = make(ec2, cluster, zone, volume)
    ec2.attach_volume(VolumeId=volume["VolumeId"], InstanceId=instance, Device="/dev/sdf")
    wait(ec2, "volume_in_use", VolumeIds=[volume["VolumeId"]])
    return volume["VolumeId"]


def make(ec2: Any, cluster: str, zone: str, elsewhere: dict[str, Any] | None) -> dict[str, Any]:
    """A volume cannot leave its zone, so one that lies elsewhere is copied. Nothing is deleted."""
    content: dict[str, Any] = {"Size": GIGABYTES}
    if elsewhere:
        snapshot = ec2.create_snapshot(VolumeId=elsewhere["VolumeId"])["SnapshotId"]
        wait(ec2, "snapshot_completed", SnapshotIds=[snapshot])
        content = {"SnapshotId": snapshot}
    number = copy_number(elsewhere) + 1 if elsewhere else 0
    named = [{"Key": TAG, "Value": cluster}, {"Key": COPY_TAG, "Value": str(number)}]
    tags = [{"ResourceType": "volume", "Tags": named}]
    volume = ec2.create_volume(
        AvailabilityZone=zone, VolumeType="gp3", TagSpecifications=tags, **content
    )
    wait(ec2, "volume_available", VolumeIds=[volume["VolumeId"]])
    return volume


def copy_number(volume: dict[str, Any]) -> int:
    return next((int(tag["Value"]) for tag in volume["Tags"] if tag["Key"] == COPY_TAG), 0)


def wait(ec2: Any, state: str, **which: list[str]) -> None:
    ec2.get_waiter(state).wait(**which, WaiterConfig=PATIENT)


def main() -> None:
    config = yaml.safe_load((Path.home() / "ray_bootstrap_config.yaml").read_text())
    ec2 = boto3.client("ec2", region_name=config["provider"]["region"])
    instance = Path("/var/lib/cloud/data/instance-id").read_text().strip()
    volume = attach(ec2, config["cluster_name"], instance)
    print(f"/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{volume.replace('-', '')}")


if __name__ == "__main__":
    main()
