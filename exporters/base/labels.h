/* The labels of PTAGENT_LABELS. Any thread. */
#pragma once

#include <stdbool.h>

/* One of the name=value,name=value pairs of an origin. The name is valid in Prometheus. */
struct pta_label {
    char name[64], value[512];
};

/* Reads the next pair and moves *labels past it; false at the end. */
bool pta_next_label(const char **labels, struct pta_label *label);
/* Whether Prometheus takes this as the name of a metric or a label. */
bool pta_is_identifier(const char *name);
