// What FlexAttention shares with Attention. Its Q, K, V and scale mean the same.
#pragma once

#include "ops/fused/attend.h"

void shape_attention(const OpCall *call);
// The task's stack is [sample, key head, query head of those that share it].
AttentionTask attention_task(const OpCall *call);
// That of softmax_precision; unknown if the node states none.
DType stated_softmax_type(const Node *node);
