#include "tests/fuzz/support.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_EVENTS 5000

static const uint8_t every_branch[] = {
    0x74, 0x05,                   /* 00: je 07 */
    0xe8, 0x09, 0x00, 0x00, 0x00, /* 02: call 10 */
    0xff, 0xd0,                   /* 07: call *%rax */
    0x0f, 0x05,                   /* 09: syscall */
    0x75, 0xf3,                   /* 0b: jne 00 */
    0xff, 0xe0,                   /* 0d: jmp *%rax */
    0x90,                         /* 0f: nop */
    0x74, 0x05,                   /* 10: je 17 */
    0xe8, 0xf9, 0xff, 0xff, 0xff, /* 12: call 10 */
    0xc3,                         /* 17: ret */
    0xeb, 0xfe,                   /* 18: jmp 18 */
    0xe8, 0xfb, 0xff, 0xff, 0xff, /* 1a: call 1a */
};

static char folder[PATH_MAX / 2];

void fuzz_require(bool condition)
{
    if (!condition)
        abort();
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static const char *path_of(const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", fuzz_folder(), name);
    return path;
}

const char *fuzz_folder(void)
{
    if (!folder[0]) {
        const char *temporary = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/ptagent-fuzz-XXXXXX", temporary ? temporary : "/tmp");
        fuzz_require(mkdtemp(folder) && mkdir(path_of("tmp"), S_IRWXU) == 0);
        atexit(remove_folder);
        setenv("HOME", folder, 1);
        fuzz_elf("program", every_branch, sizeof every_branch);
    }
    return folder;
}

const char *fuzz_file(const char *name, const void *bytes, size_t size)
{
    const char *path = path_of(name);
    /* A new file, as emptying an old one makes some file systems write it out. */
    unlink(path);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
    fuzz_require(fd >= 0 && write(fd, bytes, size) == (ssize_t)size && close(fd) == 0);
    return path;
}

const char *fuzz_elf(const char *name, const void *code, size_t size)
{
    struct {
        Elf64_Ehdr header;
        Elf64_Phdr segment;
        uint8_t padding[FUZZ_CODE_OFFSET - sizeof(Elf64_Ehdr) - sizeof(Elf64_Phdr)], code[1024];
    } file = {
        .header = { .e_ident = { ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
                    .e_type = ET_EXEC,
                    .e_machine = EM_X86_64,
                    .e_version = EV_CURRENT,
                    .e_phoff = sizeof(Elf64_Ehdr),
                    .e_ehsize = sizeof(Elf64_Ehdr),
                    .e_phentsize = sizeof(Elf64_Phdr),
                    .e_phnum = 1 },
        .segment = { .p_type = PT_LOAD,
                     .p_flags = PF_R | PF_X,
                     .p_vaddr = FUZZ_BASE,
                     .p_filesz = FUZZ_CODE_OFFSET + size,
                     .p_memsz = FUZZ_CODE_OFFSET + size },
    };
    fuzz_require(size <= sizeof file.code);
    memcpy(file.code, code, size);
    return fuzz_file(name, &file, FUZZ_CODE_OFFSET + size);
}

char *fuzz_text(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    fuzz_require(text);
    return text;
}

void fuzz_process_open(struct fuzz_process *process)
{
    *process = (struct fuzz_process){ 0 };
    process->modules =
        pta_modules_new(&process->catalog, &(struct pta_modules_options){ .symfs = fuzz_folder() });
    fuzz_require(process->modules && (process->space = pta_space_new(process->modules, FUZZ_PID)));
}

void fuzz_process_map(struct fuzz_process *process, const char *path, uint64_t size)
{
    struct pta_mapping mapping = { .start = FUZZ_BASE, .end = FUZZ_BASE + size, .path = path };
    fuzz_require(pta_space_map(process->space, &mapping) == 0);
}

void fuzz_process_close(struct fuzz_process *process)
{
    pta_space_free(process->space);
    pta_modules_free(process->modules);
    pta_catalog_free(&process->catalog);
}

void fuzz_drain(struct pta_cursor *cursor)
{
    fuzz_require(cursor);
    struct pta_event event;
    for (int i = 0, result; i < MAX_EVENTS && (result = cursor->next(cursor, &event)); i++) {
        fuzz_require(result > 0 || result == -EAGAIN);
        if (result > 0)
            fuzz_require(pta_catalog_function_name(cursor->catalog, event.function)[0]);
    }
    pta_cursor_close(cursor);
}

static void play(struct pta_recording *recording)
{
    struct fuzz_process process;
    fuzz_process_open(&process);
    struct pta_playback playback = { .recording = recording, .modules = process.modules };
    struct pta_report report = { .catalog = &process.catalog };
    struct pta_buffer file = { 0 };
    fuzz_require(pta_playback_report(&playback, &report) == 0);
    fuzz_drain(pta_playback_events(&playback));
    pta_playback_perf_file(&playback, &file, NULL);
    pta_buffer_free(&file);
    pta_report_clear(&report);
    fuzz_process_close(&process);
}

void fuzz_recording(const uint8_t *data, size_t size, const struct pta_recording_options *options)
{
    struct pta_recording recording;
    struct pta_error error = { 0 };
    struct pta_input input = { .name = path_of("input"), .bytes = data, .size = size };
    if (pta_recording_read(&recording, &input, options, &error) == 0)
        play(&recording);
    else
        fuzz_require(error.code != ENOMEM && error.cause[0] && error.remedy[0]);
    pta_recording_close(&recording);
}
