// The layout of a Hugging Face cache. A blob is named by the hash of its content, and serves every
// revision, and in the shared store every repository, that has such a file.
//
//     HUB/models--OWNER--NAME/snapshots/REVISION/FILE    a link to a blob, or a plain file
//     HUB/models--OWNER--NAME/blobs/HASH                 a blob, or a link into the shared store
//     HUB/blobs/XX/HASH                                  a blob of the shared store
#pragma once

#include <stdbool.h>

#include "base/arena.h"

// Whether the path itself, and not just where it leads, is the place of a blob.
bool hub_cache_is_blob(Arena *scratch, const char *path);
// Whether `file`, or a link on the way to it, lies in a repository whose blobs include the one at
// the real path `blob`.
bool hub_cache_serves(Arena *scratch, const char *file, const char *blob);
