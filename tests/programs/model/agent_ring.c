/* The agent's own ring on the model, at moments that a running agent can't be steered to. */
#include "agent/capture/pt_ring.h"
#include "tests/programs/model/checks.h"
#include "tests/programs/model/workload.h"

#include <unistd.h>

CHECK(unread_bytes_survive_a_read_that_ends_inside_a_page)
{
    struct pta_pt_pmu pmu;
    struct pta_error error;
    assert_int_equal(pta_pt_pmu_read(&pmu, PTA_PT_FOLDER, &error), 0);
    struct pta_pt_setup setup = { .type = pmu.type, .config = 0x2401 /* branches and TSC */ };
    struct perf_event_attr sample = { .sample_type = PERF_SAMPLE_TID };
    struct pta_pt_ring_options options = { .setup = &setup, .sample = &sample, .size = 32 << 10 };
    struct pta_pt_ring ring;
    assert_int_equal(pta_pt_ring_open(&ring, gettid(), &options, &error), 0);

    bool lapped;
    uint8_t first;
    while (!pta_pt_ring_unread(&ring, &lapped))
        spin(100);
    pta_pt_ring_take(&ring, &first, 1);
    spin(400000);
    assert_int_equal(ring.records.page->aux_head, ring.size);
    pta_pt_ring_close(&ring);
}
