/* For the cases that look at how a whole process ends, and at what it prints. */
#ifndef PROCESS_H
#define PROCESS_H

#include "client.h"

#include <signal.h>
#include <sys/resource.h>

#ifndef CHILD_SECONDS
#define CHILD_SECONDS 30
#endif

typedef struct {
    /* The exit status, or minus the signal that ended it. */
    int end;
    char printed[4096];
} outcome_t;

/* Runs `body` in a child, and keeps its standard error. */
static inline outcome_t outcome_of(void (*body)(void))
{
    outcome_t outcome = {0};
    int status, ends[2];
    OK(pipe(ends));
    pid_t child = fork();
    if (child == 0) {
        alarm(CHILD_SECONDS);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        dup2(ends[1], STDERR_FILENO);
        body();
        exit(0);
    }
    close(ends[1]);
    FILE *printed = fdopen(ends[0], "r");
    CHECK(fread(outcome.printed, 1, sizeof outcome.printed, printed) < sizeof outcome.printed);
    fclose(printed);
    EQUAL(waitpid(child, &status, 0), child);
    outcome.end = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
    return outcome;
}

#endif
