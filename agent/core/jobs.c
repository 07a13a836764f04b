#include "agent/core/jobs.h"

#include "agent/core/bell.h"

void pta_jobs_submit(struct pta_jobs *jobs, struct pta_job *job)
{
    pthread_mutex_lock(&jobs->lock);
    struct pta_job **end = &jobs->first;
    while (*end)
        end = &(*end)->next;
    job->next = NULL;
    *end = job;
    pthread_mutex_unlock(&jobs->lock);
    jobs->rings++;
    pta_bell_ring(jobs->bell);
}

struct pta_job *pta_jobs_take(struct pta_jobs *jobs, uint64_t now_ns)
{
    pthread_mutex_lock(&jobs->lock);
    struct pta_job **link = &jobs->first;
    while (*link && (*link)->not_before_ns > now_ns)
        link = &(*link)->next;
    struct pta_job *job = *link;
    if (job)
        *link = job->next;
    pthread_mutex_unlock(&jobs->lock);
    return job;
}

uint64_t pta_jobs_due_ns(struct pta_jobs *jobs)
{
    uint64_t due = UINT64_MAX;
    pthread_mutex_lock(&jobs->lock);
    for (const struct pta_job *job = jobs->first; job; job = job->next)
        due = pta_min(due, job->not_before_ns);
    pthread_mutex_unlock(&jobs->lock);
    return due;
}

void pta_jobs_cancel(struct pta_jobs *jobs)
{
    for (struct pta_job *job; (job = pta_jobs_take(jobs, UINT64_MAX));)
        job->run(job, true);
}
