"""Unknown config keys: a heuristic for whether one may change a model's computation.

A family reads every key that it knows. Any other is judged here, by its name and its value.
"""

import re

_BOOKKEEPING = re.compile(
    r"""
    ^_ | ^summary_ | ^unsloth_ | ^is_\w+_config$ | flash_att
    | ^ output_(attentions|hidden_states|past|router_logits|scores) $
    | (^|_) (dropout|pdrop|layerdrop|drop_path|init|initializer|loss|aux|checkpointing) (_|$)
    | (^|_) (token_ids?|token_index|version|dtype|implementation) $
    | ^ (model_type|architectures|description|use_cache|return_dict|pretraining_tp|num_labels
        |chunk_size_feed_forward|max_position_embeddings|max_sequence_length) $
    # Older releases of transformers wrote their defaults for generating into every config.
    | ^ ((max|min)_(length|new_tokens)|do_sample|early_stopping|temperature|top_[kp]|typical_p
        |\w+_penalty|num_(beams|beam_groups|return_sequences)
        |\w*no_repeat_ngram_size|\w*suppress_tokens) $
    """,
    re.VERBOSE,
)

_MATHS = re.compile(
    r"""
    rope|rotary|alibi|position|att(n|ention)|window|causal|mask|head|embed|layer|norm|bias|resid
    |mlp|ffn|activ|(^|_)act(_|$)|(^|_)gat(e|ing)|expert|moe|rout|scal(e|ing)|logit|softcap|clip
    |quant|compress|spars
    """,
    re.VERBOSE,
)


def may_change_maths(key: str, value: object) -> bool:
    """Whether a key that no family reads must be refused.

    An empty value asks for nothing, and bookkeeping is known by name. Otherwise a name that speaks
    of a part of the network is refused, and so is any number or `true`: a quantity, or a feature.
    """
    if value in (None, [], {}) or _BOOKKEEPING.search(key):
        return False
    items = value if isinstance(value, list) else [value]
    asks = any(isinstance(item, int | float) and item is not False for item in items)
    return asks or bool(_MATHS.search(key.lower()))
