<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS's default shared-memory segment holds 512 kB, less than one image, so frames are lost or late.
     Give this profile to the process that publishes. It adds a larger segment and leaves the network as ROS sets it. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_images</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="da_fusion_large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_images</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
