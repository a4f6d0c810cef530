-- The nodes that take the blame for their `bad` pairs: those that are in several, and in most of their `pairs`.
-- A pair is a list of its nodes.
create macro _culprits(bad, pairs) as [
    node for node in list_distinct(flatten(bad))
    if len([pair for pair in bad if node in pair]) > greatest(1, len([pair for pair in pairs if node in pair]) / 2)
]
