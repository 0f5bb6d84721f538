//! The variant key: all that a kernel is specialised for, besides its optimizer's options.

use crate::program::span::{ByRole, Role, Selection};
use crate::spec::dtype::Dtype;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    /// It streams through the caller's buffers.
    Stream(Variant, ViewBindings),
    Decide {
        threads: u32,
    },
    TensorNorms {
        threads: u32,
        of_gradient: bool,
    },
    /// For a rule, by its index among the optimizer's.
    Prepare(usize),
    Fold,
    AdvanceLines(usize),
}

/// What a streaming kernel does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pass {
    CheckList,
    Measure,
    /// `Measure`, which also sums over rows and columns.
    MeasureLines,
    SumLines,
    Reduce,
    Update,
    Outputs,
    SwitchMode,
    Gather,
    GatherQ8,
}

/// A streaming kernel, apart from how its views are bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Variant {
    pub pass: Pass,
    /// The rule's index, for a pass that depends on it.
    pub rule: Option<usize>,
    pub dtypes: ByRole<Dtype>,
    pub selection: Selection,
    pub column_lr: bool,
    /// Whether no vec4 of a flat walk straddles two rows.
    pub aligned_columns: bool,
    /// Whether a mask is walked in aligned vec4s although its rows do not fill whole ones.
    pub straddles: bool,
    /// Whether its views are aligned and whole, and move 8 or 16 bytes at once with no guards.
    pub vectorized: bool,
}

impl Variant {
    pub fn new(pass: Pass, dtypes: ByRole<Dtype>) -> Self {
        Self {
            pass,
            rule: None,
            dtypes,
            selection: Selection::All,
            column_lr: false,
            aligned_columns: false,
            straddles: false,
            vectorized: true,
        }
    }

    pub fn dtype(&self, role: Role) -> Option<Dtype> {
        self.dtypes[role as usize]
    }

    pub fn sums_lines(&self) -> bool {
        matches!(self.pass, Pass::MeasureLines | Pass::SumLines)
    }

    /// Whether its chunks are whole rows, and not flat runs.
    pub fn by_rows(&self) -> bool {
        self.sums_lines() || (self.selection != Selection::All && self.pass != Pass::GatherQ8)
    }

    pub fn binds_state(&self) -> bool {
        matches!(self.pass, Pass::Reduce | Pass::Update | Pass::SwitchMode | Pass::GatherQ8)
    }

    /// Whether it leaves partial sums or findings in the table.
    pub fn writes_table(&self) -> bool {
        self.sums_lines() || matches!(self.pass, Pass::CheckList | Pass::Measure | Pass::Reduce)
    }
}

/// The element type of a binding. Where views of several kinds share one, it has the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    /// For 16-bit values where two threads may write the halves of one word.
    Atomic,
    Word,
    Vec2,
    Vec4,
}

impl Access {
    /// The widest for a thread that moves this many words.
    pub fn widest(words: u64) -> Self {
        match words {
            1 => Self::Word,
            2 => Self::Vec2,
            _ => Self::Vec4,
        }
    }

    pub fn words(self) -> u64 {
        match self {
            Self::Atomic | Self::Word => 1,
            Self::Vec2 => 2,
            Self::Vec4 => 4,
        }
    }

    pub fn wgsl(self) -> &'static str {
        ["atomic<u32>", "u32", "Vec2", "Vec4"][self as usize]
    }
}

/// How a streaming kernel binds the caller's buffers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ViewBindings {
    /// A binding each. For each, a bit for each role that lies in it.
    Listed(Vec<u8>),
    /// One binding array for each element type.
    Arrays,
}
