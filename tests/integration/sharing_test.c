#include "common/text.h"
#include "tests/support/cuda.h"

#include <unistd.h>

#define ONE_GPU                                                                 \
    "mkdir -p ledger; export DSIM_SHARED=$T/gpu DSPARK_SHARE_FOLDER=$T/ledger " \
    "DSPARK_LEARN_ENABLED=off; "
#define TIMED_PAIR "rm -f gpu; " ONE_GPU "export DSIM_MODE=timed DSIM_VRAM=2G DSIM_SHARERS=2; "
#define RUN "dspark-run -q --sim "
#define SHARE "-s share.enabled=on "
/* 1600 MiB, for about 5 s. */
#define JOB "dspark-probe job 25 64 2000 1 100 1000 "

TestSuite(sharing, .init = needs_plain_build);

static double figure(const char *file, const char *key)
{
    return json_number(run("cat %s", file)->out, key);
}

Test(sharing, the_simulator_makes_two_processes_share_time_and_memory)
{
    assert_succeeds(run(TIMED_PAIR "for i in a b; do " RUN
                                   "--off dspark-probe job 10 64 2000 1 97 1000 >$i & done; wait"));
    cr_assert_float_eq(figure("a", "seconds"), 4, 0.1, "each computes for 2 s");
    assert_fails(run(TIMED_PAIR RUN "--off " JOB "& " RUN "--off " JOB "&& wait $!"), 1,
                 "OUT_OF_MEMORY");
}

Test(sharing, two_jobs_that_do_not_fit_together_take_turns_and_swap_once_a_turn)
{
    assert_succeeds(
        run(TIMED_PAIR RUN SHARE "--report a " JOB "& " RUN SHARE "--report b " JOB "&& wait $!"));
    for (const char *const *file = (const char *[]){"a", "b", NULL}; *file; file++) {
        cr_assert_gt(figure(*file, "turn_wait_ns"), 2e9);
        cr_assert_lt(figure(*file, "longest_turn_wait_ns"), 2e9);
        cr_assert_lt(figure(*file, "fetched_bytes"), 16e9,
                     "at most 1.7 GB in each of 9 turns; without turns it is over 100 GB");
    }
}

Test(sharing, jobs_that_fit_together_never_wait)
{
    assert_succeeds(run(TIMED_PAIR
                        "for i in a b; do " RUN SHARE
                        "--report $i dspark-probe job 14 64 2000 1 100 1000 & done; wait"));
    cr_assert(figure("a", "turn_wait_ns") == 0 && figure("b", "evicted_bytes") == 0);
}

Test(sharing, a_process_that_only_publishes_never_waits_and_keeps_its_mode)
{
    assert_succeeds(run(TIMED_PAIR RUN
                        "--report a dspark-probe job 12 64 2000 1 100 1000 & " RUN SHARE
                        "--report b " JOB "&& wait $!"));
    cr_assert(figure("a", "turn_wait_ns") + figure("a", "yielded_ns") +
                  figure("a", "managed_allocations") ==
              0);
    cr_assert_lt(figure("b", "driver_evicted_bytes"), 1e9,
                 "the other's memory must count as taken");
}

Test(sharing, an_idle_program_gives_up_its_memory)
{
    assert_succeeds(run(TIMED_PAIR RUN SHARE
                        "--report idle dspark-probe job 25 64 100 8000000 1 1000 & " RUN SHARE
                        "--report busy dspark-probe job 25 64 2000 1 500 1000 && wait $!"));
    cr_assert_gt(figure("idle", "evicted_bytes"), 1e9);
    cr_assert_lt(figure("busy", "fetched_bytes"), 10e9);
}

Test(sharing, a_sensitive_job_keeps_its_working_set_and_the_batch_job_yields)
{
    assert_succeeds(run(TIMED_PAIR RUN SHARE
                        "-s share.latency_sensitive=on --report quick dspark-probe job 10 64 500 "
                        "10000 1000 3 & " RUN SHARE
                        "--report batch dspark-probe job 40 64 1000 1 1000 3 && wait $!"));
    cr_assert(figure("quick", "evicted_bytes") == 0 &&
              figure("quick", "turn_wait_ns") + figure("quick", "yielded_ns") == 0);
    cr_assert_gt(figure("batch", "yielded_ns"), 3e8);
}

Test(sharing, memory_taken_outside_dspark_is_read_again_as_it_changes)
{
    /* The outsider holds half the GPU for the first second only. */
    assert_succeeds(run(TIMED_PAIR RUN
                        "--off dspark-probe job 16 64 1 250000 1 1000 & " RUN
                        "-m managed --report r dspark-probe job 25 64 2000 1 200 1000 && wait $!"));
    cr_assert_gt(figure("r", "evicted_bytes"), 1e9);
    cr_assert_lt(figure("r", "evicted_bytes"), 40e9, "paging must stop once the memory is free");
}

Test(sharing, a_program_does_not_take_its_own_managed_memory_for_a_neighbour_s)
{
    assert_succeeds(run("DSIM_MODE=timed DSIM_NVML_COUNTS_MANAGED=1 " RUN
                        "-m managed --report r dspark-probe job 80 256 2000 1 40 1000"));
    cr_assert_lt(figure("r", "evicted_bytes"), 1e9, "20 GiB fit");
}

Test(sharing, ranks_that_wait_on_each_other_do_not_wait_for_turns_for_long)
{
    assert_succeeds(run(ONE_GPU "mkfifo ping pong; export DSIM_VRAM=32M\n" RUN SHARE
                                "--report a rank <ping >pong & " RUN SHARE
                                "--report b rank first >ping <pong && wait $!"));
    cr_assert_lt(figure("a", "turn_wait_ns") + figure("b", "turn_wait_ns"), 6e9,
                 "each of 100 steps would wait 0.3 s");
}

Test(sharing, the_host_limit_holds_for_the_sum)
{
    const struct outcome *outcome =
        run(ONE_GPU "export DSIM_VRAM=64M DSPARK_MEMORY_MODE=managed DSPARK_MEMORY_HOST_LIMIT=1G; "
                    "mkfifo in out\n" RUN
                    "lifecycle allocate-all <in >out & exec 3>in; head -n 1 out\n" RUN
                    "lifecycle allocate-all; kill -9 $!; wait\n" RUN "lifecycle allocate-all");

    cr_assert_str_eq(outcome->out, "1024\n64\n1024\n");
}

/* A fault that finds nothing to evict is fatal, whichever process took the last block. */
Test(sharing, a_newcomer_to_a_full_gpu_neither_counts_on_a_window_nor_takes_the_last_one)
{
    for (int spare_mib = 0; spare_mib <= 6; spare_mib += 6) {
        assert_succeeds(
            run("rm -f gpu in out; " ONE_GPU "export DSIM_VRAM=%dM; mkfifo in out\n" RUN
                "--off lifecycle allocate-all <in >out & exec 3>in; head -n 1 out\n" RUN SHARE
                "--report r dspark-workload --mib 16",
                64 + spare_mib));
        cr_assert_eq(figure("r", "device_allocations"), 0);
        cr_assert_eq(figure("r", "managed_allocations") > 0, spare_mib > 0);
    }
}

Test(sharing, sixty_four_processes_start_at_once)
{
    const struct outcome *outcome = assert_succeeds(
        run(ONE_GPU "for i in $(seq 64); do DSIM_VRAM=256M " RUN SHARE
                    "-s transfer.enabled=off dspark-workload --mib 8 --rounds 1 >out.$i & done\n"
                    "wait; cat out.* | sort | uniq -c; ls ledger"));

    cr_assert(count_lines(outcome->out) == 1 && strtol(outcome->out, NULL, 10) == 64, "%s",
              outcome->out);
}

Test(sharing, two_hundred_kills_and_stops_and_noise_leave_the_survivors_right)
{
    const struct outcome *outcome =
        assert_succeeds(run("$S/tests/programs/shake-the-ledger 200 >all && sort all | uniq -c"));

    cr_assert(count_lines(outcome->out) == 1 && strtol(outcome->out, NULL, 10) >= 3, "%s",
              outcome->out);
}

Test(sharing, with_no_usable_folder_a_process_runs_alone)
{
    assert_contains(assert_succeeds(run("DSIM_VRAM=32M dspark-run --sim " SHARE
                                        "-s share.folder=/none dspark-workload"))
                        ->err,
                    "runs alone");
}

Test(ledger, a_program_that_closes_every_descriptor_keeps_its_own_files)
{
    start();
    OK(try_mib(2));
    for (int descriptor = 3; descriptor < 64; descriptor++) {
        char link[32], target[256] = "";

        snprintf(link, sizeof(link), "/proc/self/fd/%d", descriptor);
        if (readlink(link, target, sizeof(target) - 1) > 0 && strstr(target, "1.GPU-")) {
            cr_assert_eq(dup2(fileno(fopen(scratch_file("own", "untouched"), "r+")), descriptor),
                         descriptor);
            unlink(target);
            break;
        }
    }
    OK(try_mib(2));
    cr_assert_str_eq(run("cat own")->out, "untouched");
}

#define PEERS "DSIM_PROFILE=dual", "DSPARK_MEMORY_PEERS=on"

/* Checked mode has no clock to measure by, so the link's speed comes from a cached topology. */
static CUdeviceptr spill_beside_an_idle_gpu(unsigned peer_rate)
{
    CUuuid uuids[2];
    char name[96], text[128];

    start(PEERS);
    OK(cuDeviceGetUuid(&uuids[0], 0));
    OK(cuDeviceGetUuid(&uuids[1], 1));
    snprintf(name, sizeof(name), "dspark/topology-1.%s", ds_text_uuid(uuids[0].bytes).text);
    snprintf(text, sizeof(text), "vram 900000 0\nhost 12000 0\n%s %u 0\n",
             ds_text_uuid(uuids[1].bytes).text, peer_rate);
    scratch_file(name, text);
    OK(try_mib(50));

    const CUdeviceptr spilled = device_bytes(40 * DS_MIB);

    OK(cuCtxSynchronize());
    assert_works(spilled, 40 * DS_MIB);
    return spilled;
}

Test(peers, a_slower_link_is_not_used)
{
    spill_beside_an_idle_gpu(8000);
    cr_assert_eq(COUNTER(peer_bytes), 0);
}

Test(peers, spilled_memory_goes_to_a_faster_peer_until_that_needs_the_room)
{
    const CUdeviceptr spilled = spill_beside_an_idle_gpu(90000);
    const uint32_t *words = host_words(40 * DS_MIB, 3);
    CUcontext second;

    cr_assert(COUNTER(peer_bytes) > 0 && COUNTER(in_place_bytes) == 0 &&
              COUNTER(fault_blocks) == 0);
    OK(cuMemcpyHtoD(spilled, words, 40 * DS_MIB));
    OK(cuCtxCreate(&second, NULL, 0, 1));
    cr_assert_eq(free_mib(), 64, "guests do not count against its own work");
    cr_assert_not(is_managed(device_bytes(50 * DS_MIB)));
    OK(cuCtxPopCurrent(&second));
    for (int i = 0; i < 1000 && dsim_calls("cuMemAdvise") < 4; i++)
        usleep(10000);
    assert_device_holds(spilled, words, 40 * DS_MIB);

    const uint64_t fetched = COUNTER(prefetch_blocks);

    assert_works(spilled, 8 * DS_MIB);
    cr_assert_gt(COUNTER(prefetch_blocks), fetched, "it is paged from the host now");
}

Test(topology, is_measured_once_and_cached)
{
    needs_plain_build();

    const char *out = assert_succeeds(run("DSIM_SHARED=$T/gpu dspark topology --sim --json"))->out;

    cr_assert_float_eq(json_number(strstr(out, "\"host\""), "rate"), 12, 0.5);
    assert_contains(assert_succeeds(run("sed -i 's/^host [0-9]*/host 7000/' dspark/topology-1.*; "
                                        "DSIM_SHARED=$T/gpu dspark topology --sim"))
                        ->out,
                    "7.0 GB/s");
}
