/* Registers the model with Valgrind. */
#include "tests/model/tool/clock.h"
#include "tests/model/tool/control.h"
#include "tests/model/tool/instrument.h"
#include "tests/model/tool/recording.h"
#include "tests/model/tool/syscalls.h"
#include "tests/model/tool/truth.h"
#include "tests/model/tool/valgrind_core.h"

#include <linux/prctl.h>
#include <pub_tool_libcproc.h>
#include <pub_tool_tooliface.h>
#include <pub_tool_xarray.h>

#include <pub_tool_clientstate.h>
#include <pub_tool_libcfile.h>

static const char *settings_hex, *record_path, *truth_path, *totals_path;

static bool take_option(const char *argument, const char *prefix, const char **value)
{
    size_t length = VG_(strlen)(prefix);
    if (VG_(strncmp)(argument, prefix, length) != 0)
        return false;
    *value = argument + length;
    return true;
}

static Bool on_option(const HChar *argument)
{
    return take_option(argument, "--settings=", &settings_hex) ||
           take_option(argument, "--record=", &record_path) ||
           take_option(argument, "--truth=", &truth_path) ||
           take_option(argument, "--totals=", &totals_path);
}

static void print_usage(void)
{
    VG_(printf)("    see ptmodel --help\n");
}

static void decode_settings(void)
{
    tl_assert2(settings_hex && VG_(strlen)(settings_hex) == 2 * sizeof settings,
               "start the tool through ptmodel");
    for (size_t i = 0; i < sizeof settings; i++) {
        const char digits[] = { settings_hex[2 * i], settings_hex[2 * i + 1], '\0' };
        ((uint8_t *)&settings)[i] = (uint8_t)VG_(strtoll16)(digits, NULL);
    }
    profile = profiles[settings.profile];
}

static void before_fork(ThreadId id)
{
    (void)id;
    truth_flush();
}

static void in_forked_child(ThreadId id)
{
    (void)id;
    recording_after_fork();
    events_after_fork();
    threads_after_fork();
}

static void start(void)
{
    decode_settings();
    process_id = (uint32_t)KERNEL(getpid, 0);
    KERNEL(prctl, PR_SET_NAME, ADDRESS(VG_(basename)(VG_(args_the_exename))));
    clock_init(record_path != NULL);
    control_init();
    if (truth_path)
        truth_open(truth_path);
    if (record_path)
        recording_open(record_path, totals_path);
    VG_(atfork)(before_fork, NULL, in_forked_child);
}

static void finish(Int status)
{
    (void)status;
    while (threads)
        thread_exit(threads);
    recording_complete();
}

static IRSB *on_translation(VgCallbackClosure *closure, IRSB *block, const VexGuestLayout *layout,
                            const VexGuestExtents *extents, const VexArchInfo *host,
                            IRType guest_word, IRType host_word)
{
    (void)closure, (void)layout, (void)extents, (void)host, (void)guest_word, (void)host_word;
    return instrument_block(block);
}

static void on_start_code(ThreadId id, ULong blocks)
{
    (void)blocks;
    thread_resume_user(threads ? thread_by_id(id) : thread_create(id, process_id, NULL));
}

static void on_stop_code(ThreadId id, ULong blocks)
{
    (void)id, (void)blocks;
    current->stopped_tsc = clock_tsc();
}

static void on_signal(ThreadId id, Int number, Bool alternate_stack)
{
    (void)number, (void)alternate_stack;
    thread_take_signal(thread_by_id(id));
}

static void on_thread_exit(ThreadId id)
{
    struct thread *thread = thread_by_id(id);
    if (thread)
        thread_exit(thread);
}

/* Valgrind would read each file's debug information, which is slow and of no use here. */
ULong __wrap_vgPlain_di_notify_mmap(Addr address, Bool allow_valgrind_file, Int fd)
{
    (void)address, (void)allow_valgrind_file, (void)fd;
    return 0;
}

static void register_tool(void)
{
    enum {
        TRANSLATION_BYTES = 400
    };
    VG_(details_name)("ptmodel");
    VG_(details_description)("a software model of Intel PT");
    VG_(details_copyright_author)("Part of ptagent.");
    VG_(details_bug_reports_to)("the ptagent project");
    VG_(details_avg_translation_sizeB)(TRANSLATION_BYTES);
    VG_(basic_tool_funcs)(start, on_translation, finish);
    VG_(needs_command_line_options)(on_option, print_usage, print_usage);
    VG_(needs_syscall_wrapper)(syscalls_before, syscalls_after);
    VG_(track_start_client_code)(on_start_code);
    VG_(track_stop_client_code)(on_stop_code);
    VG_(track_pre_deliver_signal)(on_signal);
    VG_(track_pre_thread_ll_create)(syscalls_note_new_thread);
    VG_(track_pre_thread_ll_exit)(on_thread_exit);
}

VG_DETERMINE_INTERFACE_VERSION(register_tool)
