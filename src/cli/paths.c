// Where the commands write, all settled before their work starts.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli.h"

// The library finds the other paths in the options.
ampc_status check_paths(const Arguments *arguments, const ampc_model *model, ampc_error *error) {
    const ampc_path paths[] = {
        {AMPC_PATH_SAMPLES, "--data", flag(arguments, "data")},
        {AMPC_PATH_SAMPLES, "--validate", flag(arguments, "validate")},
        {AMPC_PATH_MODEL, "--output", flag(arguments, "output")},
        {AMPC_PATH_FILE, "--save-plan", flag(arguments, "save-plan")},
        {AMPC_PATH_FILE, "--report", flag(arguments, "report")},
    };
    return ampc_model_check_paths(model, arguments->options, paths, sizeof paths / sizeof *paths,
                                  error);
}

// The flag whose file is standard output; null if there is none. Text may share a pipe.
static const char *flag_on_stdout(const Arguments *arguments) {
    static const char *const FLAGS[] = {"output", "log", "checkpoint", "save-plan", "report", NULL};
    struct stat file, stream;
    for (const char *const *name = FLAGS; *name; name++)
        if (flag(arguments, *name) && stat(flag(arguments, *name), &file) == 0 &&
            fstat(STDOUT_FILENO, &stream) == 0 && file.st_dev == stream.st_dev &&
            file.st_ino == stream.st_ino &&
            (name == FLAGS ? !S_ISCHR(file.st_mode) : S_ISREG(file.st_mode)))
            return *name;
    return NULL;
}

int separate_streams(Arguments *arguments) {
    const char *takes_stdout = flag_on_stdout(arguments);
    // As the library does before it writes, but MPI opens files and sockets sooner.
    for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++)
        if (fcntl(standard, F_GETFD) < 0)
            (void)open("/", O_RDONLY);
    if (takes_stdout && flag(arguments, "json"))
        return report_usage("--%s and --json both write to standard output", takes_stdout);
    if (takes_stdout && json_object_set_new(arguments->values, "quiet", json_string("true")))
        return report_error(&NO_MEMORY);
    return EXIT_DONE;
}

// ---- The results of `run`

static const char *member_name(const char *member) {
    const char *slash = strrchr(member, '/');
    return slash ? slash + 1 : member;
}

// The length of the name without NumPy's suffix.
static int stem_length(const char *name) {
    const char *dot = strrchr(name, '.');
    bool is_numpy = dot && (strcasecmp(dot, ".npz") == 0 || strcasecmp(dot, ".npy") == 0);
    return is_numpy ? (int)(dot - name) : (int)strlen(name);
}

// A folder for a folder, else an .npz.
static Label namesake(const char *name) {
    int stem = stem_length(name);
    return label("%.*s%s", stem, name, name[stem] ? ".npz" : "");
}

// A name belongs first to the sample that has it already. So beside a.npz, a.npy gets a.npy.npz.
static Label free_name(const json_t *taken, const char *name) {
    Label result = namesake(name);
    if (strcmp(result.chars, name) == 0 || !json_object_get(taken, result.chars))
        return result;
    result = label("%s", name);
    do
        result = label("%s.npz", result.chars);
    while (json_object_get(taken, result.chars));
    return result;
}

static bool add_path(json_t *paths, const char *folder, const char *name) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s%s%s", folder, *name ? "/" : "", name);
    return json_array_append_new(paths, json_string_nocheck(path)) == 0;
}

// The first sample of the next member: those that are stacked in one share its result.
static size_t next_member(const ampc_samples *samples, size_t i) {
    const char *member = ampc_samples_member(samples, i);
    while (i < ampc_samples_count(samples) && ampc_samples_member(samples, i) == member)
        i++;
    return i;
}

// False if memory runs out.
static bool name_members(const Arguments *arguments, const ampc_samples *samples, json_t *paths) {
    size_t count = ampc_samples_count(samples);
    json_t *taken = json_object();
    bool is_whole = true;
    for (size_t i = 0; is_whole && i < count; i = next_member(samples, i))
        is_whole = !json_object_set_nocheck(taken, member_name(ampc_samples_member(samples, i)),
                                            json_true());
    for (size_t i = 0; is_whole && i < count; i = next_member(samples, i)) {
        const char *name = member_name(ampc_samples_member(samples, i));
        Label result = free_name(taken, name);
        if (strcmp(result.chars, namesake(name).chars) != 0 && !flag(arguments, "quiet"))
            report_note(label("the outputs of %s go to %s, since another sample's go to %s", name,
                              result.chars, namesake(name).chars)
                            .chars);
        is_whole = !json_object_set_nocheck(taken, result.chars, json_true()) &&
                   add_path(paths, flag(arguments, "output"), result.chars);
    }
    json_decref(taken);
    return is_whole;
}

static int check_results(const Arguments *arguments, const ampc_model *model,
                         const ampc_samples *samples, const json_t *paths) {
    size_t count = json_array_size(paths);
    ampc_path *uses = calloc(count + 1, sizeof *uses);
    json_t *names = json_array();
    ampc_error error = NO_MEMORY;
    for (size_t i = 0, first = 0; uses && i < count; i++, first = next_member(samples, first)) {
        const char *member = ampc_samples_member(samples, first);
        Label name = member ? label("the outputs of %s", member) : label("--output");
        json_array_append_new(names, json_string_nocheck(name.chars));
        uses[i + 1] = (ampc_path){AMPC_PATH_OUTPUTS, json_string_value(json_array_get(names, i)),
                                  json_string_value(json_array_get(paths, i))};
    }
    bool is_clear = uses && json_array_size(names) == count;
    if (is_clear) {
        uses[0] = (ampc_path){AMPC_PATH_SAMPLES, "--input", flag(arguments, "input")};
        is_clear = !ampc_model_check_paths(model, arguments->options, uses, count + 1, &error);
    }
    json_decref(names);
    free(uses);
    return is_clear ? EXIT_DONE : report_error(&error);
}

// Makes the target of a link that leads nowhere yet.
static int make_folder(const char *path) {
    char target[2 * PATH_MAX], next[PATH_MAX];
    snprintf(target, PATH_MAX, "%s", path);
    while (access(target, F_OK) != 0 && errno == ENOENT) {
        for (size_t end = strlen(target); end > 1 && target[end - 1] == '/'; end--)
            target[end - 1] = 0;
        ssize_t length = readlink(target, next, sizeof next);
        if (length <= 0)
            break;
        size_t kept = *next == '/' ? 0 : (size_t)(member_name(target) - target);
        snprintf(target + kept, sizeof target - kept, "%.*s", (int)length, next);
    }
    if (mkdir(target, 0777) == 0 || errno == EEXIST)
        return EXIT_DONE;
    return report_failure(AMPC_IO, "%s: cannot make the folder: %s", path, strerror(errno));
}

int place_results(const Arguments *arguments, const ampc_model *model, const ampc_samples *samples,
                  json_t *paths) {
    const char *out = flag(arguments, "output");
    bool has_members = ampc_samples_member(samples, 0);
    if (has_members && out[stem_length(out)])
        return report_usage("there are several samples, so -o must name a folder");
    if (!(has_members ? name_members(arguments, samples, paths) : add_path(paths, out, "")))
        return report_error(&NO_MEMORY);
    int status = check_results(arguments, model, samples, paths);
    return status == EXIT_DONE && has_members ? make_folder(out) : status;
}
