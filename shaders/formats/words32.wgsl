// The types that vectorized bindings are made of.

alias Vec4 = vec4u;
alias Vec2 = vec2u;

fn from_vec4(stored: Vec4) -> vec4u { return stored; }
fn to_vec4(words: vec4u) -> Vec4 { return words; }
fn from_vec2(stored: Vec2) -> vec2u { return stored; }
fn to_vec2(words: vec2u) -> Vec2 { return words; }
