// Timing a session's nodes. Each run has a profile of its own, and adds that to the session's.
#include "base/json.h"
#include "base/lock.h"
#include "compile/session.h"

void profile_end_run(ampc_session *session, const NodeProfile *run) {
    pthread_mutex_lock(session->profile_lock);
    NodeProfile *totals = session->profile;
    for (size_t i = 0; i < session->prepared->node_count; i++) {
        if (run[i].calls == 0)
            continue;
        totals[i].calls += run[i].calls;
        totals[i].seconds += run[i].seconds;
        memcpy(totals[i].kernel, run[i].kernel, sizeof totals[i].kernel);
    }
    pthread_mutex_unlock(session->profile_lock);
}

void profile_start(ampc_session *session) {
    lock_hold(session->profile_lock);
    size_t count = session->prepared->node_count;
    if (!session->profile)
        session->profile = NEW_ARRAY(session->arena, NodeProfile, count);
    memset(session->profile, 0, count * sizeof(NodeProfile));
}

void put_profile(json_t *list, const Model *model, const NodeProfile *profiles,
                 const char *time_key, double time_factor) {
    FOR_ALL_NODES(node, model->graph) {
        const NodeProfile *profile = &profiles[node->id];
        if (profile->calls == 0)
            continue;
        json_t *entry = put_object(list, NULL);
        put_text(entry, "node", node_label(node));
        put_text(entry, "op", node->op_type);
        put_text(entry, "kernel", profile->kernel);
        put_integer(entry, "calls", (int64_t)profile->calls);
        put_real(entry, time_key, time_factor * profile->seconds);
    }
}

const char *profile_text(Arena *arena, const ampc_session *session) {
    if (!session->profile)
        fail_as(STATUS_USAGE, "there is no profile before ampc_session_start_profile");
    lock_hold(session->profile_lock);
    json_t *report = json_own(arena, json_object());
    put_profile(put_array(report, "nodes"), session->prepared, session->profile, "seconds", 1);
    return json_lines(arena, report);
}
