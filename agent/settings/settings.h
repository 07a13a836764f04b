/* The agent's settings. One table feeds the environment, the flags, help, /status and the docs.
 * Needs only libc, so that the stub can link it.
 *
 * Threads: any; the struct is plain data with no pointers. */
#pragma once

#include "agent/settings/listen.h"
#include "decode/base/error.h"
#include "decode/model/origin.h"

enum pta_timing {
    PTA_TIMING_AUTO,
    PTA_TIMING_OFF,    /* only the TSC packets at each PSB and switch */
    PTA_TIMING_COARSE, /* MTC at perf's default period */
    PTA_TIMING_FINE,   /* the fastest MTC, and CYC */
};

/* How Intel PT records; POST /start can change these. */
struct pta_trace_settings {
    uint64_t buffer_bytes; /* 0: fitted */
    int psb_period;        /* -1: fitted */
    bool tsc;
    enum pta_timing timing;
};

/* As PTAGENT_TIMING takes them; ends with NULL. */
extern const char *const pta_timing_names[];

#define PTA_PATH_SIZE 1024

struct pta_settings {
    struct pta_listen_address listen;
    enum pta_source source; /* NONE for auto */
    uint32_t rate;
    double cpu_budget; /* a share of one core */
    uint64_t memory_bytes;
    struct pta_trace_settings trace;
    char threads[256], watch[1024], labels[512], events[512];
    /* Absolute, since hosts change their directory; "" if unset. */
    char output[PTA_PATH_SIZE], debug_dir[PTA_PATH_SIZE], log[PTA_PATH_SIZE];
    char token_file[PTA_PATH_SIZE], scrape_token_file[PTA_PATH_SIZE];
};

struct pta_option {
    const char *variable; /* PTAGENT_CPU_BUDGET */
    const char *flag;     /* cpu-budget */
    const char *preset;   /* goes through the same parser; "" for unset */
    const char *valid;
    const char *help;
    bool (*parse)(const char *text, void *field, size_t size); /* gets trimmed text */
    size_t offset, size;
};

/* Ends with a NULL variable. */
extern const struct pta_option pta_options[];

void pta_settings_init(struct pta_settings *settings);
/* By flag, in any case and where - and _ are alike; NULL if there is none. */
const struct pta_option *pta_option_find(const char *name);
/* Blank text means the default. On failure the settings are unchanged. */
int pta_settings_set(struct pta_settings *settings, const struct pta_option *option,
                     const char *text, struct pta_error *error);
/* The rules that span several settings. */
int pta_settings_check(const struct pta_settings *settings, struct pta_error *error);
/* Defaults, then the PTAGENT_ entries of `environment`, then the check. */
int pta_settings_load(struct pta_settings *settings, char *const *environment,
                      struct pta_error *error);
