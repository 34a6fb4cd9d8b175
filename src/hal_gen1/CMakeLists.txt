add_library(hal_gen1 OBJECT bulk.c choose.c context.c driver.c flows.c pio.c pio_copy.c queue.c
  relay.c reset.c route.c sdma.c service.c shared.c sysfs.c tids.c window.c)
target_link_libraries(hal_gen1 PUBLIC base PkgConfig::NUMA)
