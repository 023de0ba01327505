<?xml version="1.0" encoding="UTF-8"?>
<!--
  Cyclone DDS configuration for large images. Set it for the camera driver and the detector. The
  kernel must allow the receive buffer size, or node creation fails:

    sudo sysctl -w net.core.rmem_max=67108864
    export CYCLONEDDS_URI=file://$(ros2 pkg prefix stdnet_ros)/share/stdnet_ros/config/cyclonedds.xml
-->
<CycloneDDS xmlns="https://cdds.io/config">
  <Domain id="any">
    <Internal>
      <SocketReceiveBufferSize min="32MB"/>
    </Internal>
  </Domain>
</CycloneDDS>
