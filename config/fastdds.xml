<?xml version="1.0" encoding="UTF-8"?>
<!--
  Fast DDS profile for large images. The default 0.5 MB shared-memory segment cannot hold one frame,
  so most best-effort frames are dropped. Set it for the publisher (the camera driver):

    export FASTRTPS_DEFAULT_PROFILES_FILE=$(ros2 pkg prefix stdnet_ros)/share/stdnet_ros/config/fastdds.xml

  From ROS 2 Kilted, the variable is FASTDDS_DEFAULT_PROFILES_FILE.

  The participant announcement period is 0.3 s instead of 3 s: a node that starts later often misses
  the first discovery response, and receives no data until the next announcement.

  On Humble the UDP transport overrides ROS_LOCALHOST_ONLY; remove "udp" from userTransports to use it.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>memory</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
      <port_queue_capacity>4096</port_queue_capacity>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <builtin>
        <discovery_config>
          <leaseAnnouncement>
            <sec>0</sec>
            <nanosec>300000000</nanosec>
          </leaseAnnouncement>
        </discovery_config>
      </builtin>
      <userTransports>
        <transport_id>memory</transport_id>
        <transport_id>udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
