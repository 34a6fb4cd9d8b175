# Opening the device on each kernel, and in a container.

# Small buffers make the lanes wrap; among three sharers they start in mid-page.
set(reads_first MODEL --driver linux-6.5 --procs-per-node 64 --eager-count 8 shared_contexts>0)
add_device_test(reads-first CASES sharing__eight* ${reads_first} --eager-size 65536
  SET PSM2_RANKS_PER_CONTEXT=8)
add_device_test(reads-first-uneven CASES traffic__b* recovery__* ${reads_first}
  SET PSM2_RANKS_PER_CONTEXT=3)
