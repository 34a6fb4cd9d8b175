# The real queue and engine in a simulated world.
add_library(world OBJECT
  world/describe.c world/device.c world/memory.c world/node.c world/pattern.c world/transmit.c
  world/regions.c world/world.c)
target_include_directories(world PUBLIC .)
target_link_libraries(world PUBLIC mq ptl_ips)

get_target_property(layers_have_lto ptl_ips INTERPROCEDURAL_OPTIMIZATION)
target_link_options(world INTERFACE $<$<BOOL:${layers_have_lto}>:-flto>
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=free)

function(add_world_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE world mq ${engine_layers} ptl base)
endfunction()

add_world_program(engine-tests rig.c rig_main.c rig_requests.c links.c
  cases/completion.c cases/congestion.c cases/endings.c cases/failover.c cases/filters.c
  cases/flow_control.c cases/flows.c cases/handshake.c cases/heads.c cases/messages.c
  cases/net_errors.c cases/path_mtu.c cases/scale.c cases/sealing.c cases/short_headers.c
  cases/striping.c cases/tid_grants.c cases/tid_recovery.c)
target_link_libraries(engine-tests PRIVATE PkgConfig::CMOCKA)
add_test(NAME engine COMMAND engine-tests)
add_test(NAME engine-long COMMAND engine-tests long_*)
set_tests_properties(engine engine-long PROPERTIES TIMEOUT 600)
set_tests_properties(engine-long PROPERTIES LABELS long)

add_world_program(simulator simulator/cables.c simulator/faults.c simulator/ledger.c
  simulator/main.c simulator/meddler.c simulator/run.c simulator/scenario.c
  simulator/workload.c)
add_test(NAME simulator COMMAND simulator 0 1000)
add_test(NAME simulator-replay COMMAND Python3::Interpreter
  ${CMAKE_CURRENT_SOURCE_DIR}/test_replay.py $<TARGET_FILE:simulator>)
add_test(NAME simulator-long COMMAND simulator 1000 20000)
set_tests_properties(simulator simulator-replay simulator-long PROPERTIES TIMEOUT 1800)
add_test(NAME simulator-sealed COMMAND simulator --sealed 0 300)
add_test(NAME simulator-sealed-long COMMAND simulator --sealed 300 10000)
set_tests_properties(simulator-sealed simulator-sealed-long PROPERTIES TIMEOUT 1800)
set_tests_properties(simulator-long simulator-sealed-long PROPERTIES LABELS long)

add_world_program(switched switched/bed.c switched/cases_collective.c switched/cases_company.c
  switched/cases_goodput.c switched/cases_latency.c switched/cases_sharing.c switched/cubic.c
  switched/fabric.c switched/main.c switched/mix.c switched/report.c switched/rounds.c
  switched/samples.c switched/stream.c switched/tcp.c)
target_link_libraries(switched PRIVATE m)
add_test(NAME switched COMMAND switched)
add_test(NAME switched-long COMMAND switched --long)
# Between the grid's points: a flow's own bursts, or a late packet, must not end its quick start;
# nor may the floors of separate jobs keep a queue overflowing, senders take each other for TCP, or a
# latecomer take TCP's queue for the path.
add_test(NAME switched-bursts COMMAND switched --rate 50 --queue 100 --rtt 16 alone)
add_test(NAME switched-late-packet COMMAND switched --rate 170 --queue 100 --rtt 16 reordering)
add_test(NAME switched-floors COMMAND switched --rate 140 --queue 128 --rtt 14 own_flows)
add_test(NAME switched-company COMMAND switched --rate 50 --queue 48 --rtt 2 own_flows)
add_test(NAME switched-latecomer COMMAND switched --rate 60 --queue 512 --rtt 16 beside_tcp)
set_tests_properties(switched-bursts switched-late-packet switched-floors switched-company
  switched-latecomer PROPERTIES TIMEOUT 300)
set_tests_properties(switched switched-long PROPERTIES TIMEOUT 1800)
set_tests_properties(switched-long PROPERTIES LABELS long)
