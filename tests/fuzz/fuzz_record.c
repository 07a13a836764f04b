/* An event's layout, then one of its records. */
#include <string.h>

#include "tests/fuzz/support.h"

static void require_inside(const void *part, size_t part_size, const char *record, size_t size)
{
    size_t offset = (uintptr_t)part - (uintptr_t)record;
    fuzz_require(!part_size || (offset <= size && part_size <= size - offset));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct pta_reader in = pta_reader_of(data, size);
    struct pta_perf_layout layout;
    layout.sample_type = pta_reader_u32(&in);
    layout.read_format = pta_reader_u32(&in);
    layout.branch_sample_type = pta_reader_u32(&in);
    layout.sample_regs_user = pta_reader_u64(&in);
    layout.sample_id_all = pta_reader_u32(&in) & 1;
    size = (size_t)(in.end - in.at);

    struct pta_perf_record record;
    pta_perf_record_id(&layout, in.at, size);
    if (pta_perf_record_parse(&layout, in.at, size, &record) < 0)
        return 0;
    fuzz_require(record.size <= size);
    const struct pta_perf_sample *sample = &record.sample;
    if (record.type == PERF_RECORD_SAMPLE) {
        require_inside(sample->snapshot.stack, sample->snapshot.stack_size, in.at, record.size);
        fuzz_require(sample->callchain_count < record.size);
        require_inside(sample->callchain, sample->callchain_count * sizeof(uint64_t), in.at,
                       record.size);
    } else if (record.type == PERF_RECORD_COMM) {
        require_inside(record.comm.name, strlen(record.comm.name) + 1, in.at, record.size);
    } else if (record.type == PERF_RECORD_MMAP || record.type == PERF_RECORD_MMAP2) {
        const struct pta_mapping *mapping = &record.mmap.mapping;
        require_inside(mapping->path, strlen(mapping->path) + 1, in.at, record.size);
        fuzz_require(mapping->start <= mapping->end &&
                     mapping->build_id_size <= sizeof mapping->build_id);
    }
    return 0;
}
