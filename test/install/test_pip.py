"""pip installations from a wheel and from a git URL, outside the checkout and without ROS."""

import shutil

import pytest
from install_utils import (
    BASE_PYTHON,
    assert_every_aircraft_detected,
    copy_source_tree,
    create_user_environment,
    find_missing_package_files,
    read_mot_file,
    run_command,
)


@pytest.mark.parametrize("source_type", ["wheel", "git"])
def test_installed_package_is_complete_and_detects(source_type, video, tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    environment = create_user_environment()
    environment.pop("PYTHONPATH", None)
    options = {"cwd": tmp_path, "env": environment}
    copy_source_tree(source)
    run_command(BASE_PYTHON, "-m", "venv", venv, **options)
    if source_type == "wheel":
        run_command(venv / "bin/pip", "wheel", "--no-deps", source, **options)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        for arguments in (["init"], ["add", "."], [*author, "commit", "--message", "Source"]):
            run_command("git", *arguments, cwd=source)
        requirement = f"git+{source.as_uri()}"
    run_command(venv / "bin/pip", "install", "--no-compile", requirement, **options)
    shutil.rmtree(source)

    (package_directory,) = venv.glob("lib/python*/site-packages/stdnet_ros")
    assert find_missing_package_files(package_directory) == []
    # The mcap format reads the message definitions from the package data.
    arguments = ["detect", video, "--out", "out", "--format", "mot,mcap"]
    run_command(venv / "bin/stdnet", *arguments, **options)
    assert (tmp_path / "out/flight.results.mcap").is_file()
    _, centres, scores = read_mot_file(tmp_path / "out/flight.txt")
    assert_every_aircraft_detected(centres[scores > 0.5], video.with_suffix(".txt"))
