/* libipt's view of a recording: its configuration, and single packets. Any thread. */
#pragma once

#include <intel-pt.h>

#include "decode/pt/config.h"

#define PTA_PSB_SIZE 16
/* Readable bytes that must follow any trace given to libipt or to the cached loop. */
#define PTA_PT_PADDING 16

/* The workarounds that the CPU needs, also for one that is newer than libipt. */
struct pt_errata pta_pt_errata(const struct pta_pt_config *config);
struct pt_config pta_pt_libipt_config(const struct pta_pt_config *config, const uint8_t *begin,
                                      const uint8_t *end);

/* Erratum SKL014: whether a direct call or jump to there ends tracing without giving its target. */
bool pta_pt_exit_may_lack_address(const struct pta_pt_config *config, uint64_t to);

/* A packet decoder that stands at `begin`; NULL if memory is short. */
struct pt_packet_decoder *pta_packets_open(const struct pta_pt_config *config, const uint8_t *begin,
                                           const uint8_t *end);
/* 1 with the first PSB in *found, 0 if there is none, or -ENOMEM. */
int pta_find_psb(const struct pta_pt_config *config, const uint8_t *begin, const uint8_t *end,
                 const uint8_t **found);

/* Applies a packet's compressed address to the last one; false if it has none. */
bool pta_update_ip(uint64_t *last_ip, const struct pt_packet_ip *packet);
/* The whole TSC value for a packet's 56 bits. */
uint64_t pta_full_tsc(const struct pta_pt_config *config, uint64_t low_bits);
