//! The 8-bit codes on the host: the twin of `shaders/formats/q8.wgsl`, rounding to nearest.

use serde::Serialize;

/// The elements that share a scale. State is padded to whole blocks in either format.
pub const BLOCK: usize = 16;

pub type Block = [f32; BLOCK];

/// A ratio is held to this, so that one wild element cannot coarsen its block without end.
const RATIO_LIMIT: f32 = 256.0;
const INFINITY: u32 = 0x7f80_0000;

/// How one moment's blocks are coded. `docs/q8.md` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Code {
    Square,
    Signed,
    Ratio,
}

#[derive(Clone, Copy, Debug)]
pub struct Encoded {
    pub codes: [u8; BLOCK],
    pub scale: u16,
}

/// What a stored value may be, given the exact one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Leeway {
    /// The exact value, held to the code's limit.
    pub target: f32,
    /// The size of one code there.
    pub gap: f32,
    /// Whether it may have been stored as zero instead.
    pub may_vanish: bool,
}

/// One block as the reference expects it.
pub struct Exact {
    pub values: Block,
    /// The least size that each may have on a GPU, whose arithmetic differs in the last bits.
    pub least: Block,
    pub has_gradient: [bool; BLOCK],
}

impl Code {
    /// `squares` is the rule's first square, as stored; only a ratio uses it.
    pub fn encode(self, values: &Block, squares: &Block) -> Encoded {
        let values = &values.map(finite_or_zero);
        if self == Self::Ratio {
            let ratios = ratios(values, squares);
            let scale = ratio_scale(&ratios);
            let codes = ratios.map(|x| (x / widen(scale)).round() as i8 as u8);
            return Encoded { codes, scale };
        }
        let grid = Grid::fit(values, self.top());
        let sign = |value: f32| u8::from(self == Self::Signed && value < 0.0) << 7;
        Encoded { codes: values.map(|value| grid.code(value) | sign(value)), scale: grid.scale() }
    }

    pub fn decode(self, encoded: &Encoded, squares: &Block) -> Block {
        let (grid, step) = (Grid::of(encoded.scale), widen(encoded.scale));
        std::array::from_fn(|i| match (self, encoded.codes[i]) {
            (Self::Ratio, code) => f32::from(code as i8) * step * unit(squares[i]),
            (Self::Signed, code @ 128..) => -grid.size(code - 128),
            (_, code) => grid.size(code),
        })
    }

    /// `squares` is as in [`encode`](Self::encode).
    pub fn leeway(self, exact: &Exact, squares: &Block) -> [Leeway; BLOCK] {
        let values = exact.values.map(finite_or_zero);
        if self == Self::Ratio {
            let ratios = ratios(&values, squares);
            let gap = widen(ratio_scale(&ratios) + 1);
            return std::array::from_fn(|i| Leeway {
                target: ratios[i] * unit(squares[i]),
                gap: if ratios[i] == 0.0 { 0.0 } else { gap * unit(squares[i]) },
                may_vanish: squares[i] == 0.0,
            });
        }
        let high = values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0);
        let sizes = values.iter().zip(exact.least).filter(|(value, _)| **value != 0.0);
        let low = sizes.map(|(_, least)| least.to_bits().max(1)).min().unwrap_or(0);
        // One code fewer covers a peak that differs in its last bits.
        let shift = Grid::shift_for(high, low.min(high), self.top() - 1);
        let floor = |shift: u32| high.saturating_sub((self.top() - 3) << shift);
        std::array::from_fn(|i| {
            let (target, size) = (values[i], values[i].abs().to_bits());
            let reach = if exact.has_gradient[i] { Grid::COARSEST } else { Grid::USUAL };
            let gap = f32::from_bits(size & INFINITY) * 2f32.powi(shift as i32 - 23);
            Leeway { target, gap, may_vanish: size < floor(reach) }
        })
    }

    fn top(self) -> u32 {
        if self == Self::Square { 255 } else { 127 }
    }
}

/// Code `c` stands for the f32 with the bits `base + (c << shift)`, and 0 for zero.
struct Grid {
    base: u32,
    shift: u32,
}

impl Grid {
    const FINEST: u32 = 16;
    const USUAL: u32 = 20;
    const COARSEST: u32 = 23;
    const SPARE_CODES: u32 = 5;

    fn shift_for(high: u32, low: u32, top: u32) -> u32 {
        let spans = |shift: &u32| (high - low) >> shift < top - Self::SPARE_CODES - top / 15;
        (Self::FINEST..Self::COARSEST).find(spans).unwrap_or(Self::COARSEST)
    }

    /// The finest grid whose codes up to `top` span the nonzero sizes, with a margin below them.
    fn fit(values: &Block, top: u32) -> Self {
        let sizes = values.iter().map(|value| value.abs().to_bits()).filter(|&size| size > 0);
        let (low, high) = (sizes.clone().min().unwrap_or(0), sizes.max().unwrap_or(0));
        let shift = Self::shift_for(high, low, top);
        Self { base: high.saturating_sub(top << shift).next_multiple_of(1 << shift.max(18)), shift }
    }

    fn of(scale: u16) -> Self {
        Self { base: u32::from(scale >> 3) << 18, shift: Self::FINEST + u32::from(scale & 7) }
    }

    fn scale(&self) -> u16 {
        (self.base >> 15 | (self.shift - Self::FINEST)) as u16
    }

    fn code(&self, value: f32) -> u8 {
        let size = value.abs().to_bits().min(INFINITY - (1 << self.shift));
        ((size + (1 << (self.shift - 1))).saturating_sub(self.base) >> self.shift) as u8
    }

    fn size(&self, code: u8) -> f32 {
        if code == 0 { 0.0 } else { f32::from_bits(self.base + (u32::from(code) << self.shift)) }
    }
}

fn finite_or_zero(value: f32) -> f32 {
    if value.is_finite() { value } else { 0.0 }
}

/// A power of two near the root of `square`.
fn unit(square: f32) -> f32 {
    f32::from_bits(((square.to_bits() >> 24) + 64) << 23)
}

fn ratios(values: &Block, squares: &Block) -> Block {
    std::array::from_fn(|i| (values[i] / unit(squares[i])).clamp(-RATIO_LIMIT, RATIO_LIMIT))
}

/// The size of one code, rounded well up to a bf16.
fn ratio_scale(ratios: &Block) -> u16 {
    let peak = ratios.iter().fold(0f32, |peak, ratio| peak.max(ratio.abs()));
    ((peak / 127.0).max(2f32.powi(-100)).to_bits() >> 16) as u16 + 2
}

fn widen(scale: u16) -> f32 {
    half::bf16::from_bits(scale).to_f32()
}

/// One block of the values, with zeros past their end.
pub fn block_of(values: &[f32], block: usize) -> Block {
    std::array::from_fn(|i| values.get(block * BLOCK + i).copied().unwrap_or(0.0))
}
