//! The 8-bit codes on the host: the twin of `shaders/formats/q8.wgsl`, rounding to nearest.

use serde::Serialize;

use super::BLOCK;

pub(crate) type Block = [f32; BLOCK];

/// A ratio is held to this, so that one wild element cannot coarsen its block without end.
const RATIO_LIMIT: f32 = 256.0;

/// How one moment's blocks are coded. `docs/q8.md` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Code {
    Square,
    Signed,
    Ratio,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Coded {
    pub codes: [u8; BLOCK],
    pub scale: u16,
}

/// What a stored value may be, given the exact one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Leeway {
    /// The exact value, held to the code's limit.
    pub target: f32,
    /// The size of one code there.
    pub gap: f32,
    /// Whether the value is within its block's reach, where rounding has no bias.
    pub in_reach: bool,
    /// Whether a positive value must stay so, even out of reach.
    pub keeps_positive: bool,
}

impl Code {
    /// `squares` is the rule's first square, as stored; only a ratio uses it.
    pub fn encode(self, values: &Block, squares: &Block) -> Coded {
        if self == Self::Ratio {
            let ratios = ratios(values, squares);
            let scale = ratio_scale(&ratios);
            return Coded { codes: ratios.map(|x| (x / widen(scale)).round() as i8 as u8), scale };
        }
        let grid = Grid::fit(values, self.top());
        let codes = values.map(|value| match self {
            _ if value == 0.0 => 0,
            Self::Square => grid.code(value).max(1),
            _ => grid.code(value) | u8::from(value < 0.0) << 7,
        });
        Coded { codes, scale: grid.scale() }
    }

    pub fn decode(self, coded: &Coded, squares: &Block) -> Block {
        let grid = Grid::of(coded.scale);
        std::array::from_fn(|i| match (self, coded.codes[i]) {
            (Self::Ratio, code) => f32::from(code as i8) * widen(coded.scale) * unit(squares[i]),
            (Self::Signed, code @ 128..) => -grid.size(code - 128),
            (_, code) => grid.size(code),
        })
    }

    /// The leeway of a block, with a margin for a GPU whose values differ in their last bits.
    pub fn leeway(self, exact: &Block, squares: &Block) -> [Leeway; BLOCK] {
        if self == Self::Ratio {
            let ratios = ratios(exact, squares);
            let gap = widen(ratio_scale(&ratios) + 1);
            return std::array::from_fn(|i| Leeway {
                target: ratios[i] * unit(squares[i]),
                gap: if ratios[i] == 0.0 { 0.0 } else { gap * unit(squares[i]) },
                in_reach: true,
                keeps_positive: false,
            });
        }
        let peak = exact.iter().fold(0f32, |peak, value| peak.max(value.abs()));
        let floor = peak * 2f32.powi(1 - (self.top() as i32 + 1) / 8);
        // A signed value near zero has no reliable size, and so its block no reliable grid.
        let shift = match self {
            Self::Square => Grid::fit(&exact.map(flushed), 248).shift,
            _ if Grid::fit(exact, 120).shift > Grid::USUAL_COARSEST => Grid::COARSEST,
            _ => Grid::USUAL_COARSEST,
        };
        exact.map(|target| {
            let binade = f32::from_bits(target.to_bits() & 0x7f80_0000);
            let in_reach = target == 0.0 || target.abs() >= floor;
            let gap =
                (binade * 2f32.powi(shift as i32 - 23)).max(if in_reach { 0.0 } else { floor });
            Leeway { target, gap, in_reach, keeps_positive: self == Self::Square }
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
    const USUAL_COARSEST: u32 = 20;
    const COARSEST: u32 = 23;
    const SPARE_CODES: u32 = 5;

    /// The finest grid whose codes 1 to `top` span the nonzero sizes. It goes past
    /// the usual ones only if three in four of those would be out of reach.
    fn fit(values: &Block, top: u32) -> Self {
        let sizes = values.iter().map(|value| value.abs().to_bits()).filter(|&size| size > 0);
        let (low, high) = (sizes.clone().min().unwrap_or(0), sizes.clone().max().unwrap_or(0));
        let bottom = high.saturating_sub((top - Self::SPARE_CODES) << Self::USUAL_COARSEST);
        let votes: i32 = sizes.map(|size| if size < bottom { 1 } else { -3 }).sum();
        let most =
            if votes >= 0 && high < 0x7f00_0000 { Self::COARSEST } else { Self::USUAL_COARSEST };
        let spans = |shift: &u32| (high - low) >> shift < top - Self::SPARE_CODES;
        let shift = (Self::FINEST..most).find(spans).unwrap_or(most);
        Self { base: high.saturating_sub(top << shift).next_multiple_of(1 << shift.max(18)), shift }
    }

    fn of(scale: u16) -> Self {
        Self { base: u32::from(scale >> 3) << 18, shift: Self::FINEST + u32::from(scale & 7) }
    }

    fn scale(&self) -> u16 {
        (self.base >> 15 | (self.shift - Self::FINEST)) as u16
    }

    fn code(&self, value: f32) -> u8 {
        let rounded = value.abs().to_bits() + (1 << (self.shift - 1));
        (rounded.saturating_sub(self.base) >> self.shift) as u8
    }

    fn size(&self, code: u8) -> f32 {
        if code == 0 { 0.0 } else { f32::from_bits(self.base + (u32::from(code) << self.shift)) }
    }
}

/// The least nonzero size that a square may have on a GPU that flushes some of its terms.
fn flushed(square: f32) -> f32 {
    if square > 0.0 { (square - 2.0 * f32::MIN_POSITIVE).max(f32::from_bits(1)) } else { 0.0 }
}

/// A power of two near the root of `square`.
fn unit(square: f32) -> f32 {
    f32::from_bits((square.to_bits() >> 1 & 0x3f80_0000) + (64 << 23))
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
