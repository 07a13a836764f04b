#include "exporters/http/token.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "decode/base/buffer.h"
#include "decode/base/units.h"

#define MAX_FILE_SIZE 4096
#define REMEDY "put a token on a line of a text file, for example: openssl rand -hex 32 > FILE"

/* Outlives the server, which is made anew when the host drops its privileges or enters a chroot,
 * and may then no longer reach the file. */
static struct known_file {
    char path[PATH_MAX];
    char text[MAX_FILE_SIZE + 1];
} known_files[PTA_TOKEN_KINDS];

/* As opposed to removed, which revokes its tokens. */
static bool is_out_of_reach(const char *path, int code)
{
    char folder[PATH_MAX];
    struct stat status;
    snprintf(folder, sizeof folder, "%s", path);
    return code == EACCES || code == EPERM || code == EMFILE || code == ENOMEM ||
           (code == ENOENT && stat(dirname(folder), &status) != 0);
}

static int read_text(const char *path, struct pta_buffer *text)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return -errno;
    if (!S_ISREG(status.st_mode)) /* a pipe would block */
        return S_ISDIR(status.st_mode) ? -EISDIR : -ESPIPE;
    int result = pta_buffer_read_file(text, path, MAX_FILE_SIZE);
    return result == 0 && strlen(text->bytes) != text->size ? -EILSEQ : result;
}

static int reread(struct known_file *known, const char *path)
{
    struct pta_buffer text = { 0 };
    int result = read_text(path, &text);
    if (result < 0 && strcmp(known->path, path) == 0 && is_out_of_reach(path, -result)) {
        result = 0;
    } else {
        snprintf(known->path, sizeof known->path, "%s", result == 0 ? path : "");
        snprintf(known->text, sizeof known->text, "%s", result == 0 ? text.bytes : "");
    }
    pta_buffer_free(&text);
    return result;
}

/* The next token at or after *rest, of *length bytes; NULL at the end. */
static const char *next_token(const char **rest, size_t *length)
{
    if (strncmp(*rest, "\xef\xbb\xbf", 3) == 0)
        *rest += 3;
    for (;;) {
        const char *line = *rest + strspn(*rest, " \t\r\n");
        *length = strcspn(line, "\r\n");
        *rest = line + *length;
        while (*length && strchr(" \t", line[*length - 1]))
            --*length;
        if (*line != '#')
            return *length ? line : NULL;
    }
}

int pta_token_check_file(enum pta_token_kind kind, const char *path, struct pta_error *error)
{
    int result = reread(&known_files[kind], path);
    if (result < 0)
        return pta_fail(error, -result, REMEDY, "can't read the token file %s: %s", path,
                        result == -EILSEQ   ? "it is not ASCII or UTF-8 text"
                        : result == -ESPIPE ? "it is not a regular file"
                                            : pta_errno_text(-result));
    const char *rest = known_files[kind].text;
    size_t length;
    if (!next_token(&rest, &length))
        return pta_fail(error, EINVAL, REMEDY, "the token file %s holds no token", path);
    return 0;
}

int pta_token_read(const char *path, char token[static PTA_TOKEN_SIZE], struct pta_error *error)
{
    int result = pta_token_check_file(PTA_TOKEN_FULL, path, error);
    const char *rest = known_files[PTA_TOKEN_FULL].text;
    size_t length = 0;
    const char *first = next_token(&rest, &length);
    snprintf(token, PTA_TOKEN_SIZE, "%.*s", (int)length, first ? first : "");
    return result;
}

bool pta_token_matches(enum pta_token_kind kind, const char *path, const char *given)
{
    size_t given_length, length;
    given = pta_trim(given, &given_length);
    reread(&known_files[kind], path);
    bool matches = false;
    for (const char *rest = known_files[kind].text, *token; (token = next_token(&rest, &length));) {
        volatile size_t difference = length ^ given_length;
        for (size_t i = 0; i < given_length; i++)
            difference |= (unsigned char)(given[i] ^ token[i % length]);
        matches |= !difference;
    }
    return matches;
}
