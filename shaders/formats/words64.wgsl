// The types that vectorized bindings are made of, for a software adapter:
// it moves one word at a time, whatever the word's size.

alias Vec4 = vec2<u64>;
alias Vec2 = u64;

fn from_vec4(stored: Vec4) -> vec4u { return vec4u(vec2u(stored), vec2u(stored >> vec2u(32u))).xzyw; }
fn to_vec4(words: vec4u) -> Vec4 { return Vec4(words.xz) | (Vec4(words.yw) << vec2u(32u)); }
fn from_vec2(stored: Vec2) -> vec2u { return vec2u(u32(stored), u32(stored >> 32u)); }
fn to_vec2(words: vec2u) -> Vec2 { return Vec2(words.x) | (Vec2(words.y) << 32u); }
