// The kernels that run before `prepare` look a tensor's group up themselves.
fn is_frozen(tile: Tile) -> bool {
    return load_group(OPTIONS_WORDS + tile.chunk.group * load_options(0u).group_words).frozen;
}
