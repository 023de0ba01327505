def test_misspelt_parameter_warning_names_the_nearest(graph):
    parameters = "mount_pich:=0.1", "mount_yaw:=0.1", "use_sim_time:=false"
    process = graph.start_process(
        "tracker", *(word for text in parameters for word in ("-p", text))
    )
    graph.wait_until(lambda: "subscribed to" in process.read_log())
    (warning,) = [line for line in process.read_log().splitlines() if "unknown parameter" in line]
    assert "WARN" in warning
    assert warning.endswith("mount_pich is ignored; the nearest name is mount_pitch")
