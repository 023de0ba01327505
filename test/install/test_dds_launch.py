"""The variable that dds.launch.py sets. `launch` has no wheel, so its classes are mocked."""

import os
import runpy
import sys
from unittest import mock

import pytest
from install_utils import ROOT

FASTRTPS, FASTDDS = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
LAUNCH_MODULES = ["launch", "launch.actions", "launch.substitutions", "launch_ros.substitutions"]


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"ROS_DISTRO": "humble"}, [FASTRTPS]),
        ({"ROS_DISTRO": "jazzy"}, [FASTRTPS]),
        ({"ROS_DISTRO": "kilted"}, [FASTDDS]),
        ({"ROS_DISTRO": "rolling"}, [FASTDDS]),
        ({"ROS_DISTRO": "jazzy", FASTRTPS: "user.xml"}, []),
        ({"ROS_DISTRO": "jazzy", FASTDDS: "ignored_by_jazzy.xml"}, [FASTRTPS]),
        ({"ROS_DISTRO": "kilted", FASTRTPS: "user.xml"}, []),
        ({"ROS_DISTRO": "kilted", FASTDDS: "user.xml"}, []),
        ({"ROS_DISTRO": "humble", "ROS_LOCALHOST_ONLY": "1"}, []),
    ],
)
def test_sets_the_variable_that_the_distribution_reads(environment, expected):
    launch = mock.Mock()
    with (
        mock.patch.dict(sys.modules, dict.fromkeys(LAUNCH_MODULES, launch)),
        mock.patch.dict(os.environ, environment, clear=True),
    ):
        runpy.run_path(str(ROOT / "launch/dds.launch.py"))["generate_launch_description"]()
    assert [call.args[0] for call in launch.SetEnvironmentVariable.call_args_list] == expected
