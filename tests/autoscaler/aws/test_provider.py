"""The provider, through boto3, against the stand-in."""

import asyncio
import os
import sys
from datetime import UTC, datetime, timedelta

import pytest

from kubestow.api.errors import InputError
from kubestow.api.meta import ObjectMeta
from kubestow.api.node import Node, NodeSpec
from kubestow.autoscaler.clocks import Clock
from kubestow.autoscaler.provider import Busy, NoAnswer, ProviderError, ProviderSettings
from kubestow.autoscaler.providers.aws.client import AwsClient
from kubestow.autoscaler.providers.aws.provider import Aws
from tests.autoscaler.aws.account import DISCOVERY, NO_CAPACITY, POLICY, TAGS, TEMPLATE, Account, node_config
from tests.lab import pinning, size

SET, TERMINATE, LIST = "SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup", "DescribeAutoScalingGroups"
TWO_ZONES = ["us-east-1a", "us-east-1b"]


@pytest.fixture(scope="module")
def shared():
    with Account() as account:
        account.client = AwsClient(Clock())
        yield account


@pytest.fixture
def account(shared, monkeypatch):
    """Making the SDK's clients takes most of a test's time, so they are made once."""

    def client(clock):
        shared.client._clock, shared.client._pauses = clock, {}
        return shared.client

    monkeypatch.setattr("kubestow.autoscaler.providers.aws.provider.AwsClient", client)
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    yield shared
    shared.clear()


class Driver:
    """The provider, with a clock that `later` moves on."""

    def __init__(self, *discovery):
        self.seconds, self.nodes = 0, {}
        clock = Clock(lambda: datetime.now(UTC), lambda: self.seconds)
        self.provider = Aws(ProviderSettings(discovery=discovery or (DISCOVERY,)), clock)

    def groups(self):
        return {each.id: each for each in asyncio.run(self.provider.groups(self.nodes))}

    def group(self):
        [only] = self.groups().values()
        return only

    def resize(self, group, change):
        asyncio.run(self.provider.resize(group, change))

    def delete(self, group, *machines):
        asyncio.run(self.provider.delete(group, machines))

    def register(self, name, provider_id):
        self.nodes[name] = Node(ObjectMeta(name), NodeSpec(provider_id=provider_id))


def test_groups_are_found_by_all_the_tags_of_any_flag_on_every_page(account, monkeypatch):
    monkeypatch.setattr(account, "page_size", size(2, 100))
    launch, count = account.launch_template("m5.large"), size(5, 205)
    for number in range(count):
        account.add(f"own-{number}", launch)
    account.add("foreign", launch, tags={"k8s.io/cluster-autoscaler/enabled": "true"})
    account.add("blue", launch, tags={"team": "blue"})
    account.add("red", launch, tags={"team": "red"})
    driver = Driver(DISCOVERY, "asg:tag=team=blue")
    assert driver.groups().keys() == {"blue", *(f"own-{number}" for number in range(count))}
    assert account.calls == {LIST: 4, "DescribeLaunchTemplateVersions": 1, "DescribeInstanceTypes": 1}


def test_a_template_has_the_layout_of_its_type_and_the_policies_of_its_user_data(account):
    launch = account.launch_template(
        "p4d.24xlarge",
        UserData=node_config(pinning(), ["--node-labels=pool=gpu"]),
        BlockDeviceMappings=[{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 100}}],
    )
    tags = {f"{TEMPLATE}taint/gpu": "true:NoSchedule", f"{TEMPLATE}autoscaling-options/scaledownunneededtime": "1m0s"}
    account.add("gpu", launch, tags=TAGS | tags, least=0, most=4)
    group = Driver().group()
    node, topology = group.template.node, group.template.topology
    assert (group.max_size, group.options.unneeded_time) == (4, timedelta(minutes=1))
    assert {"pool": "gpu", "topology.kubernetes.io/zone": "us-east-1a"}.items() <= node.labels.items()
    assert [str(each) for each in node.spec.taints] == ["gpu=true:NoSchedule"]
    assert {name: node.allocatable[name].value for name in node.allocatable.keys() - {"memory"}} == {
        "cpu": 95,
        "pods": 737,
        "nvidia.com/gpu": 8,
        "ephemeral-storage": 89 << 30,
    }
    assert [{each.name: each.allocatable.value for each in zone.resources} for zone in topology.zones] == [
        {"cpu": 47, "nvidia.com/gpu": 4},
        {"cpu": 48, "nvidia.com/gpu": 4},
    ]


def test_a_managed_node_group_gives_its_labels_taints_and_tags(account):
    taints, tags = [{"key": "a", "value": "b", "effect": "NO_EXECUTE"}], {f"{TEMPLATE}resources/example.com/x": "2"}
    own = account.manage("batch", labels={"team": "ml"}, taints=taints, tags=tags, capacityType="SPOT")
    account.add("eks-batch", account.launch_template("m5.8xlarge"), tags=own)
    node = Driver().group().template.node
    labels = {"team": "ml", "eks.amazonaws.com/nodegroup": "batch", "eks.amazonaws.com/capacityType": "SPOT"}
    assert labels.items() <= node.labels.items()
    assert [str(each) for each in node.spec.taints] == ["a=b:NoExecute"]
    assert (node.allocatable["example.com/x"].value, node.allocatable["pods"].value) == (2, 234)

    account.denied.add("eks:DescribeNodegroup")
    group = Driver().group()
    assert (group.template, "AccessDenied" in group.no_removal) == (None, True)


def mixed(account, *overrides):
    template = {"LaunchTemplateSpecification": account.launch_template("m5.large"), "Overrides": list(overrides)}
    return {"MixedInstancesPolicy": {"LaunchTemplate": template}}


def test_where_aws_chooses_the_type_or_the_zone_the_template_promises_neither(account):
    account.add("any", mixed(account, {"InstanceType": "g5.xlarge"}, {"InstanceType": "c5.2xlarge"}), zones=TWO_ZONES)
    node = Driver().group().template.node
    assert (node.capacity["cpu"].value, round(node.capacity["memory"].value / 2**30)) == (4, 15)
    assert "nvidia.com/gpu" not in node.allocatable
    assert node.labels.keys() == {"kubernetes.io/os", "kubernetes.io/arch", "topology.kubernetes.io/region"}


def test_groups_that_cannot_be_scaled_safely_are_left_alone_and_others_are_not(account):
    account.add("weighted", mixed(account, {"InstanceType": "m5.xlarge", "WeightedCapacity": "4"}))
    account.add("mistagged", tags=TAGS | {f"{TEMPLATE}taint/gpu": "true"})
    account.asg.create_launch_configuration(LaunchConfigurationName="old", ImageId="ami-1", InstanceType="m5.xlarge")
    account.add("old", {"LaunchConfigurationName": "old"})
    groups = Driver().groups()
    assert "weighted" in groups["weighted"].unusable
    assert f"tag {TEMPLATE}taint/gpu: write VALUE:EFFECT" in groups["mistagged"].unusable
    assert (groups["old"].unusable, groups["old"].template.node.capacity["cpu"].value) == ("", 4)


def test_a_new_launch_template_is_a_new_revision_and_a_failed_read_is_none(account):
    account.add("a", launch := account.launch_template("m5.large"))
    driver = Driver()
    first = driver.group()
    data = {"ImageId": "ami-2", "InstanceType": "m5.large"}
    account.ec2.create_launch_template_version(LaunchTemplateId=launch["LaunchTemplateId"], LaunchTemplateData=data)
    account.faults["DescribeLaunchTemplateVersions"] += ["throttled"] * 3
    driver.seconds += 200
    assert driver.group() == first
    driver.seconds += 10
    assert driver.group().revision_details not in ("", first.revision_details)


def test_nodes_are_matched_by_instance_and_remembered(account):
    first, second = account.add("a", desired=2).instances
    [foreign] = account.add("foreign", tags={}, desired=1).instances
    driver = Driver()
    driver.register("ip-1", f"aws:////{first}")
    driver.register("ip-9", f"aws:///us-east-1a/{foreign}")
    assert [each.node for each in driver.group().machines] == ["ip-1", None]
    assert asyncio.run(driver.provider.group_of(driver.nodes["ip-9"])) == "foreign"
    driver.register("ip-1", f"aws:///us-east-1a/{second}")
    driver.register("twin", f"aws://us-east-1a/{second}")
    assert [(each.node, each.no_removal) for each in driver.group().machines] == [
        ("ip-1 (replaced)", ""),
        ("ip-1", "nodes ip-1, twin are one instance"),
    ]


def test_only_a_launch_that_failed_since_the_last_increase_is_an_error(account):
    asg, driver = account.add("a", stock=1), Driver()
    driver.resize(driver.group(), 4)
    assert driver.group().error == ""
    account.step()
    group = driver.group()
    assert (group.error, len(group.machines)) == (NO_CAPACITY, 1)
    driver.resize(group, -3)
    for each in asg.activities:
        each["StartTime"] -= timedelta(seconds=2)
    driver.resize(driver.group(), 1)
    assert (driver.group().error, asg.desired) == ("", 2)
    asg.suspended = ["Launch"]
    assert "suspended" in driver.group().error


def test_a_new_process_sees_a_recent_failure_unless_aws_is_trying_again(account):
    asg = account.add("a", stock=0, desired=1)
    assert Driver().group().error == NO_CAPACITY
    asg.launch_seconds = 100
    account.step()
    assert Driver().group().error == ""


@pytest.mark.parametrize(("launch", "want"), [("in progress", Busy), ("done", Busy), ("during the call", NoAnswer)])
def test_taking_back_a_request_never_lets_aws_choose_an_instance(account, launch, want):
    asg, driver = account.add("a", stock=1, desired=2), Driver()
    group = driver.group()
    asg.stock, asg.launch_seconds = 2, 100 * (launch == "in progress")
    account.faults[SET].append(account.step) if launch == "during the call" else account.step()
    with pytest.raises(want):
        driver.resize(group, -1)
    asg.launch_seconds = 0
    account.step()
    assert (asg.desired, asg.chosen) == (2, [])


def test_exactly_the_named_instance_is_terminated(account):
    asg, driver = account.add("a", desired=3), Driver()
    first, _, third = asg.instances
    group = driver.group()
    driver.delete(group, group.machines[1])
    assert [each.deleting for each in driver.group().machines] == [False, True, False]
    for stale in (group, driver.group()):
        with pytest.raises(Busy):
            driver.delete(stale, group.machines[1])
    with pytest.raises(Busy):
        driver.resize(group, 1)
    account.step()
    assert (asg.desired, list(asg.instances), asg.chosen) == (2, [first, third], [])


@pytest.mark.parametrize(
    ("fault", "want", "acts"),
    [("lost", NoAnswer, True), ("failed", NoAnswer, True), ("throttled", Busy, False), ("contended", Busy, False)],
)
@pytest.mark.parametrize("action", [SET, TERMINATE])
def test_no_write_is_sent_twice(account, action, fault, want, acts):
    asg, driver = account.add("a", desired=2), Driver()
    group = driver.group()
    account.faults[action].append(fault)
    with pytest.raises(want):
        driver.resize(group, 1) if action == SET else driver.delete(group, group.machines[0])
    assert (account.calls[action], abs(asg.desired - 2)) == (1, acts)


def test_a_deletion_that_is_throttled_halfway_is_not_said_to_have_changed_nothing(account):
    asg, driver = account.add("a", desired=2), Driver()
    group = driver.group()
    account.faults[TERMINATE] += [None, "throttled"]
    with pytest.raises(NoAnswer, match="only 1 of 2"):
        driver.delete(group, *group.machines)
    assert asg.desired == 1


def test_a_refusal_says_why(account):
    account.add("full", most=1)
    account.add("foreign", tags={"team": "red"})
    driver = Driver(DISCOVERY, "asg:tag=team")
    for name, want in {"full": "ValidationError", "foreign": "AccessDenied"}.items():
        with pytest.raises(ProviderError, match=want) as caught:
            driver.resize(driver.groups()[name], 2)
        assert caught.type is ProviderError


def test_throttling_makes_it_pause_for_ever_longer(account):
    driver = Driver()
    account.faults[LIST] += ["throttled"] * 1000
    for driver.seconds in range(120):
        with pytest.raises(Busy, match="throttles"):
            driver.groups()
    assert 7 <= account.calls[LIST] / 3 <= 10
    account.faults.clear()
    driver.seconds += 60
    assert driver.groups() == {}


def test_no_deletion_makes_azrebalance_terminate_another_instance(account):
    asg, driver = account.add("a", zones=TWO_ZONES, desired=3), Driver()
    group = driver.group()
    assert ["AZRebalance" in each.no_removal for each in group.machines] == [False, True, False]
    with pytest.raises(Busy, match="AZRebalance"):
        driver.delete(group, group.machines[1])
    driver.delete(group, group.machines[1], group.machines[0])  # possible in the other order
    account.step()
    assert (asg.desired, asg.chosen) == (1, [])
    asg.desired, asg.suspended = 3, ["AZRebalance"]
    account.step()
    assert not any(each.no_removal for each in driver.group().machines)


def test_the_policy_allows_only_what_is_called(account):
    account.asg.create_launch_configuration(LaunchConfigurationName="older", ImageId="ami-1", InstanceType="m5.large")
    account.add("old", {"LaunchConfigurationName": "older"}, desired=2, stock=1)
    account.add("new", tags=account.manage("new"))
    driver = Driver()
    driver.resize(driver.groups()["new"], 1)
    driver.delete(group := driver.groups()["old"], *group.machines)
    driver.register("n", group.machines[0].id)
    asyncio.run(driver.provider.group_of(driver.nodes["n"]))
    assert account.calls.keys() == {each.partition(":")[2] for one in POLICY["Statement"] for each in one["Action"]}


def test_without_boto3_it_names_the_extra(shared, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(InputError, match=r"install kubestow\[aws\]"):
        Aws(ProviderSettings(discovery=(DISCOVERY,)), Clock())


@pytest.mark.parametrize(
    ("settings", "want"),
    [
        ({}, "needs --node-group-auto-discovery, such as asg:tag="),
        ({"discovery": ["clusterapi:a=b"]}, "write asg:tag=KEY"),
        ({"discovery": ["asg:tag=a,"]}, "write asg:tag=KEY"),
        ({"discovery": [DISCOVERY], "cloud_config": "file"}, "reads no --cloud-config"),
        ({"discovery": [DISCOVERY]}, "needs a region"),
    ],
)
def test_bad_settings_are_rejected(shared, monkeypatch, settings, want):
    monkeypatch.delitem(os.environ, "AWS_REGION")
    with pytest.raises(InputError, match=want):
        Aws(ProviderSettings(**settings), Clock())
