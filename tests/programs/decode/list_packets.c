/* Prints each packet of a perf.data's trace: its kind, perf time and the last address.
 * list_packets FILE TIME_ZERO TIME_MULT TIME_SHIFT */
#include <inttypes.h>
#include <stdio.h>

#include "decode/files/recording.h"

static const char *kind_of(enum pt_packet_type type)
{
    switch (type) {
    case ppt_psb:
        return "PSB";
    case ppt_tnt_8:
    case ppt_tnt_64:
        return "TNT";
    case ppt_tip:
        return "TIP";
    case ppt_mtc:
        return "MTC";
    case ppt_tsc:
        return "TSC";
    default:
        return "other";
    }
}

int main(int argc, char **argv)
{
    struct pta_recording recording;
    if (argc != 5 || pta_recording_open(
                         &recording, &(struct pta_recording_options){ .path = argv[1] }, NULL) < 0)
        return 1;
    struct pta_perf_time time = { strtoull(argv[2], NULL, 0), (uint32_t)strtoul(argv[3], NULL, 0),
                                  (uint32_t)strtoul(argv[4], NULL, 0) };
    struct pta_scanner *scanner =
        pta_scanner_new(&recording.tape, &recording.config, (struct pta_pager){ 0 });
    if (!scanner)
        return 1;
    scanner->end = recording.tape.size;
    for (uint64_t at = 0; pta_scanner_sync(scanner, at, scanner->end); at = scanner->at + 1)
        for (struct pt_packet packet; pta_scanner_next(scanner, &packet);)
            printf("%s %" PRIu64 " %" PRIx64 "\n", kind_of(packet.type),
                   pta_perf_time_from_tsc(&time, scanner->clock.tsc), scanner->ip);
    pta_scanner_free(scanner);
    pta_recording_close(&recording);
    return 0;
}
