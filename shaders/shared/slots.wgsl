// The caller's buffers. Each binding is a slot, and each role (weights, grad,
// copy, average) of a piece lies in one of them.
//
// A wide dispatch has only aligned, whole blocks, and moves a row at once.
// A narrow one takes any offset and length, and moves a word at a time.

#include "shared/rows.wgsl"

#set cell = "Row" if wide else "u32"
#if array_slots
struct Slot {
    cells: array<{{ cell }}>,
}

@group(2) @binding(0) var<storage, read_write> slots: binding_array<Slot, {{ array_slots }}>;
#endif
#for slot in range(slots)
@group(0) @binding({{ first_slot + slot }}) var<storage, read_write> slot{{ slot }}: array<{{ cell }}>;
#endfor

// Runs the caller's lines on the slot where a role of `piece` lies.
#macro in_slot(role)
#set slot_of_piece = "(piece.slots >> %du) & 0xffu" | format(8 * role.index)
#if array_slots
{{ caller("slots[%s].cells" | format(slot_of_piece)) }}
#elif role.slots | length == 1
{{ caller("slot%d" | format(role.slots[0])) }}
#else
    switch {{ slot_of_piece }} {
#for slot in role.slots
        {{ "default" if loop.last else "case %du" | format(slot) }} {
{{ caller("slot%d" | format(slot)) }}
        }
#endfor
    }
#endif
#endmacro

#if not wide
// Which bits of a row belong to a piece that ends `halves` half-words after the row's start.
fn live_bits(halves: i32) -> vec4u {
    let left = vec4i(halves) - vec4i(0, 2, 4, 6);
    return select(select(vec4u(0u), vec4u(0xffffu), left == vec4i(1)), vec4u(0xffffffffu), left > vec4i(1));
}
#endif

#for role in roles
#set rows = quads if role.dtype == "f32" else quads // 2
#set halves = 2 if role.dtype == "f32" else 1

// Past the end of the piece, a row reads as zeros.
fn read_{{ role.name }}(piece: Piece, row: u32) -> vec4u {
    var words: vec4u;
#if wide
    let at = piece.offsets[{{ role.index }}] + row;
#else
    let last = (piece.len * {{ halves }}u - 1u) / 2u;
    let at = piece.offsets[{{ role.index }}] + min(4u * row + vec4u(0u, 1u, 2u, 3u), vec4u(last));
#endif
#call(slot) in_slot(role)
#if wide
    words = words_of({{ slot }}[at]);
#else
    words = vec4u({{ slot }}[at.x], {{ slot }}[at.y], {{ slot }}[at.z], {{ slot }}[at.w]);
#endif
#endcall
#if not wide
    words &= live_bits(i32(piece.len * {{ halves }}u) - i32(8u * row));
#endif
    return words;
}

// Past the end of the piece, nothing changes.
fn write_{{ role.name }}(piece: Piece, row: u32, words: vec4u) {
    let at = piece.offsets[{{ role.index }}] + {{ "row" if wide else "4u * row" }};
#if not wide
    let live = live_bits(i32(piece.len * {{ halves }}u) - i32(8u * row));
#endif
#call(slot) in_slot(role)
#if wide
    {{ slot }}[at] = row_of(words);
#else
#for i in range(4)
    if live[{{ i }}] == 0xffffffffu { {{ slot }}[at + {{ i }}u] = words[{{ i }}]; }
#if halves == 1
    if live[{{ i }}] == 0xffffu { {{ slot }}[at + {{ i }}u] = insertBits({{ slot }}[at + {{ i }}u], words[{{ i }}], 0u, 16u); }
#endif
#endfor
#endif
#endcall
}

fn load_{{ role.name }}(piece: Piece, block: u32) -> Block {
#for r in range(rows)
    let row{{ r }} = read_{{ role.name }}(piece, block * {{ rows }}u + {{ r }}u);
#endfor
    return Block(
#for r in range(rows)
#if role.dtype == "f32"
        row{{ r }},
#else
        widen_{{ role.dtype }}(row{{ r }}.xy), widen_{{ role.dtype }}(row{{ r }}.zw),
#endif
#endfor
    );
}

fn store_{{ role.name }}(piece: Piece, block: u32, values: Block) {
#for r in range(rows)
#if role.dtype == "f32"
    write_{{ role.name }}(piece, block * {{ rows }}u + {{ r }}u, values[{{ r }}]);
#else
    let row{{ r }} = vec4u(pack_{{ role.dtype }}(values[{{ 2 * r }}]), pack_{{ role.dtype }}(values[{{ 2 * r + 1 }}]));
    write_{{ role.name }}(piece, block * {{ rows }}u + {{ r }}u, row{{ r }});
#endif
#endfor
}
#endfor
