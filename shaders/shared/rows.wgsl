// A row is the 16 bytes that a wide access moves.

#if long_words
// A software adapter moves one word at a time, whatever its size.
alias Row = vec2<u64>;

fn words_of(row: Row) -> vec4u {
    return vec4u(vec2u(row), vec2u(row >> vec2u(32u))).xzyw;
}

fn row_of(words: vec4u) -> Row {
    return Row(words.xz) | (Row(words.yw) << vec2u(32u));
}
#else
alias Row = vec4u;

fn words_of(row: Row) -> vec4u {
    return row;
}

fn row_of(words: vec4u) -> Row {
    return words;
}
#endif
