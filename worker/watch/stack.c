#include "worker/watch/stack.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "proto/model/job_report.h"
#include "worker/agent/signals.h"

#define STACK_PERIOD SECONDS(10)
#define TIME_LIMIT SECONDS(5)

enum {
    MOST_READERS = 4,
    MAX_DUMP_SIZE = 1 << 20,
    MAIN_FRAMES = 16,
    OTHER_FRAMES = 6,
    MAX_LINE_LENGTH = 200,
};

static int readers;

static _Noreturn void run_reader(char **arguments, const char *fallback, int output)
{
    signals_reset();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0) {
        execvp(arguments[0], arguments);
        if (fallback)
            execv(fallback, arguments);
    }
    _exit(127);
}

void stack_request(struct python_stack *stack, pid_t pid, const char *folder, int64_t now)
{
    int output[2];
    if (stack->reader.pid || (stack->started_at && now - stack->started_at < STACK_PERIOD) ||
        readers + (int)child_reap_discarded() >= MOST_READERS || pipe2(output, O_CLOEXEC) < 0)
        return;
    char number[16], *arguments[] = {"py-spy", "dump", "--nonblocking", "--pid", number, NULL};
    char *fallback = folder ? xasprintf("%s/py-spy", folder) : NULL;
    snprintf(number, sizeof number, "%d", (int)pid);
    fcntl(output[0], F_SETFL, O_NONBLOCK);
    pid_t reader = fork();
    if (reader == 0)
        run_reader(arguments, fallback, output[1]);
    free(fallback);
    close(output[1]);
    stack->started_at = now;
    if (reader < 0) {
        close(output[0]);
        return;
    }
    stack->reader = (struct child){.pid = reader, .output = output[0]};
    readers++;
}

static void end_reader(struct python_stack *stack)
{
    readers -= stack->reader.pid != 0;
    child_discard(&stack->reader);
    buf_free(&stack->output);
}

void stack_clear(struct python_stack *stack)
{
    end_reader(stack);
    text_replace(&stack->text, NULL);
}

/* A heading reads: Thread 4242 (active+gil): "MainThread" */
static int frames_wanted(const char *heading, pid_t pid, bool of_main)
{
    bool is_main =
        strstr(heading, "\"MainThread\"") || strtol(heading + strlen("Thread "), NULL, 10) == pid;
    if (is_main)
        return of_main ? MAIN_FRAMES : 0;
    return !of_main && strstr(heading, " (active") ? OTHER_FRAMES : 0;
}

static void add_threads(const char *dump, pid_t pid, bool of_main, struct buf *out)
{
    char *copy = xstrdup(dump), *rest = copy;
    int frames = 0;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        size_t indent = strspn(line, " \t"), length = MIN_OF(strlen(line), MAX_LINE_LENGTH);
        bool is_frame = indent > 0 && indent <= strlen("    "); /* locals lie deeper */
        if (starts_with(line, "Thread "))
            frames = frames_wanted(line, pid, of_main);
        else if (!is_frame)
            continue;
        if (frames <= 0 || out->length + length >= MAX_STACK_BYTES / 2)
            continue;
        frames -= is_frame;
        buf_puts(out, out->length ? "\n" : "");
        text_append_printable(out, line, length);
    }
    free(copy);
}

void stack_summarise(const char *dump, pid_t pid, struct buf *out)
{
    add_threads(dump, pid, true, out);
    add_threads(dump, pid, false, out);
}

bool stack_poll(struct python_stack *stack, pid_t pid, struct mask *mask, int64_t now)
{
    if (!stack->reader.pid)
        return false;
    bool ended = child_reap(&stack->reader);
    while (stack->output.length < MAX_DUMP_SIZE &&
           child_read_output(&stack->reader, &stack->output))
        continue;
    if (!ended && now - stack->started_at < TIME_LIMIT)
        return false;
    struct buf masked = {0}, summary = {0};
    mask_output(mask, buf_text(&stack->output), stack->output.length, &masked);
    stack_summarise(buf_text(&masked), pid, &summary);
    bool found = summary.length > 0;
    if (found)
        text_replace(&stack->text, summary.data);
    stack->refused = !found && strcasestr(buf_text(&masked), "permission denied");
    buf_free(&masked);
    buf_free(&summary);
    end_reader(stack);
    return found;
}
