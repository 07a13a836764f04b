#include "agent/core/core.h"
