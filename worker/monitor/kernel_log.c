/* Other messages quote names that any user chooses, such as that of a program that crashed. So
 * only a message that begins as the driver's do is taken for the driver's. */
#include "worker/monitor/kernel_log.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/text.h"

enum {
    LONGEST_LINE = 8192, /* a record of /dev/kmsg fits */
    MOST_HISTORY = 64 << 20,
    MOST_READS = 1 << 18, /* at a time, of a log that grows as fast as it is read */
    LOWEST_PRIORITY = 7,  /* of the kernel's own records */
};

void xid_tally_add(struct xid_tally *tally, const struct xid *xid)
{
    struct counted_xid *entry, *lesser = NULL;
    for (size_t i = 0; i < tally->count; i++) {
        entry = &tally->at[i];
        if (xid_same(&entry->xid, xid)) {
            entry->xid.count += entry->xid.count < INT32_MAX;
            entry->xid.age = xid->age;
            entry->changed = true;
            return;
        }
        if (tally->count == MOST_XID_ENTRIES &&
            xid_spec_of(&entry->xid)->class < xid_spec_of(xid)->class)
            lesser = entry;
    }
    entry = tally->count < MOST_XID_ENTRIES ? ARRAY_PUSH(tally->at, tally->count) : lesser;
    if (entry)
        *entry = (struct counted_xid){*xid, true};
}

static bool skip(const char **text, const char *prefix)
{
    if (!starts_with(*text, prefix))
        return false;
    *text += strlen(prefix);
    return true;
}

static void skip_past(const char **text, const char *end)
{
    const char *found = strstr(*text, end);
    if (found)
        *text = found + strlen(end);
}

/* "4,1203,86400123456,-;text". NULL if a program wrote it. */
static const char *message_of_record(const char *line, double *age)
{
    char *end;
    if (strtol(line, &end, 10) > LOWEST_PRIORITY)
        return NULL;
    const char *time = strchr(end + 1, ','), *message = strchr(line, ';');
    *age = time ? to_seconds(clock_now()) - strtod(time + 1, NULL) / 1e6 : 0;
    return message ? message + 1 : NULL;
}

/* Whatever syslog, journalctl or dmesg put before it. */
static const char *message_of_line(const char *line)
{
    const char *colon = strstr(line, ": ");
    if (colon && colon - line >= 6 && starts_with(colon - 6, "kernel"))
        line = colon + 2;
    else if (skip(&line, "kern  :"))
        skip_past(&line, ": ");
    if (*line == '<')
        skip_past(&line, ">");
    if (strspn(line, "0123456789") == 4 && line[4] == '-')
        skip_past(&line, " ");
    for (; *line == '[' && strchr(line, ']'); line += strspn(line, " "))
        skip_past(&line, "]");
    return line;
}

/* "Xid (PCI:0000:19:00): 94, pid=1248, name=python3, Ch 00000008". Which program had it is
 * another user's business. */
static bool parse_xid(const char *text, struct xid *xid)
{
    char *end;
    skip(&text, "PCI:");
    if (!gpu_address_parse(text, xid->pci))
        return false;
    text += strcspn(text, ")");
    if (!skip(&text, "): ") || !isdigit((unsigned char)*text))
        return false;
    long number = strtol(text, &end, 10);
    xid->number = (int)number;
    text = end + strspn(end, ", ");
    if (starts_with(text, "pid="))
        skip_past(&text, ", ");
    if (starts_with(text, "name="))
        skip_past(&text, ", ");
    text_copy(xid->text, sizeof xid->text, text);
    return number > 0 && number < INT32_MAX;
}

/* "GPU 0000:19:00.0: GPU has fallen off the bus." */
static bool parse_loss(const char *text, struct xid *xid)
{
    skip(&text, "at ");
    bool fallen = strstr(text, "fallen off the bus") != NULL;
    if (!gpu_address_parse(text, xid->pci) || !(fallen || strstr(text, "RmInitAdapter failed")))
        return false;
    xid->number = fallen ? XID_OFF_THE_BUS : XID_FAILED_START;
    skip_past(&text, " ");
    text_copy(xid->text, sizeof xid->text, text);
    return true;
}

static void forget_gpu(struct xid_tally *tally, const char *pci)
{
    for (size_t i = tally->count; i-- > 0;)
        if (streq(tally->at[i].xid.pci, pci))
            tally->at[i] = tally->at[--tally->count];
}

static void take_line(struct kernel_log *log, const char *line)
{
    struct xid xid = {.count = 1, .before_run = log->in_history};
    size_t digits = strspn(line, "0123456789");
    double age = 0;
    const char *text =
        digits && line[digits] == ',' ? message_of_record(line, &age) : message_of_line(line);
    if (!text)
        return;
    if (log->in_history &&
        (starts_with(line, "-- Boot ") || starts_with(line, "-- Reboot ") ||
         starts_with(text, "Linux version ") || starts_with(text, "NVRM: loading NVIDIA")))
        log->xids.count = 0;
    if (skip(&text, "NVRM: Xid (") ? !parse_xid(text, &xid)
                                   : !skip(&text, "NVRM: GPU ") || !parse_loss(text, &xid))
        return;
    /* A saved record's time may be that of another boot. */
    xid.age = log->in_history && !log->is_file && age > 0 ? (double)(int64_t)age : 0;
    if (log->in_history && xid.number == XID_RECOVERY_ACTION && strstr(xid.text, "to 0x0 "))
        forget_gpu(&log->xids, xid.pci);
    else
        xid_tally_add(&log->xids, &xid);
}

/* Drops what editors and terminals add: a byte-order mark, the zeros of UTF-16, and colours. The
 * driver's own words are ASCII. */
static char *plain_text(const struct buf *line)
{
    char *plain = xcalloc(line->length + 1, 1), *end = plain;
    bool in_escape = false;
    for (size_t i = 0; i < line->length; i++) {
        unsigned char byte = (unsigned char)line->data[i];
        bool was_in_escape = in_escape;
        in_escape = byte == '\033' || (in_escape && !isalpha(byte));
        if (byte > 0 && byte < 0x80 && !in_escape && !was_in_escape)
            *end++ = (char)byte;
    }
    return plain;
}

static void take_bytes(struct kernel_log *log, const char *bytes, size_t length)
{
    for (const char *end = bytes + length; bytes < end;) {
        const char *newline = memchr(bytes, '\n', (size_t)(end - bytes));
        size_t part = (size_t)((newline ? newline : end) - bytes);
        buf_append(&log->line, bytes, MIN_OF(part, LONGEST_LINE - log->line.length));
        if (!newline)
            return;
        char *plain = plain_text(&log->line);
        take_line(log, plain);
        free(plain);
        buf_consume(&log->line, log->line.length);
        bytes = newline + 1;
    }
}

/* /dev/kmsg gives a record at a time, and EPIPE where some were overwritten. It has no end. */
static void read_available(struct kernel_log *log)
{
    char bytes[LONGEST_LINE];
    for (int reads = 0;
         log->fd >= 0 && reads < (log->is_file ? MOST_HISTORY / LONGEST_LINE + 1 : MOST_READS);
         reads++) {
        ssize_t length = read(log->fd, bytes, sizeof bytes);
        if (length > 0) {
            take_bytes(log, bytes, (size_t)length);
        } else if (length == 0 ? log->is_file : errno == EAGAIN) {
            return;
        } else if (length == 0 || (errno != EPIPE && errno != EINTR)) {
            close(log->fd);
            log->fd = -1;
        }
    }
}

int kernel_log_check(const char *path, struct error *err)
{
    struct stat file;
    char start[4] = {0};
    if (stat(path, &file) < 0 || access(path, R_OK) < 0)
        return error_errno(err, "cannot read %s", path);
    if (S_ISDIR(file.st_mode))
        return error_set(err, "%s is a folder", path);
    FILE *opened = S_ISREG(file.st_mode) ? fopen(path, "re") : NULL;
    size_t length = opened ? fread(start, 1, sizeof start - 1, opened) : 0;
    if (opened)
        fclose(opened);
    /* gzip, xz, zstd, bzip2, a journal and JSON. */
    static const char *const others[] = {"\037\213", "\3757z", "(\265/", "BZh", "LPK", "{"};
    for (size_t i = 0; length > 0 && i < COUNT_OF(others); i++)
        if (starts_with(start, others[i]))
            return error_set(err,
                             "%s is compressed, JSON or a journal; save the log as plain text, as "
                             "journalctl -k prints it",
                             path);
    return 0;
}

struct kernel_log kernel_log_open(const char *path)
{
    struct kernel_log log = {path, open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY),
                             .in_history = true};
    struct stat file;
    log.is_file = log.fd >= 0 && fstat(log.fd, &file) == 0 && S_ISREG(file.st_mode);
    if (log.is_file && file.st_size > MOST_HISTORY)
        lseek(log.fd, -MOST_HISTORY, SEEK_END);
    read_available(&log);
    take_bytes(&log, "\n", 1); /* a saved log may lack its last one */
    log.in_history = false;
    return log;
}

void kernel_log_follow(struct kernel_log *log)
{
    struct stat named, opened;
    read_available(log);
    if (!log->is_file || stat(log->path, &named) < 0 || fstat(log->fd, &opened) < 0 ||
        (named.st_ino == opened.st_ino && opened.st_size >= lseek(log->fd, 0, SEEK_CUR)))
        return;
    /* It has been rotated. */
    int fd = open(log->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return;
    close(log->fd);
    log->fd = fd;
    buf_free(&log->line);
    read_available(log);
}

void kernel_log_close(struct kernel_log *log)
{
    if (log->fd >= 0)
        close(log->fd);
    buf_free(&log->line);
    free(log->xids.at);
}
