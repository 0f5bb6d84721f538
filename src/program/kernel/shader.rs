//! What a kernel binds. The WGSL, the layouts and the bind groups all take their binding
//! numbers from the order of these lists.

use super::options::KernelOptions;
use super::variant::{Access, Kernel, Pass, Variant, ViewBindings};
use crate::program::span::{Role, StateKind};
use crate::spec::error::Result;

/// One binding of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// A uniform with the offset of the dispatch's parameters in the table.
    Params,
    Table {
        writable: bool,
    },
    Hyperparameters,
    Status,
    State(StateKind),
    /// The state that a remap reads.
    OldState(StateKind),
    Stamps,
    /// One of the ranges of the caller's buffers.
    View(usize),
    /// All those that are reached as this type.
    Array(Access),
}

/// How a buffer is bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BindingType {
    /// A uniform buffer.
    Uniform,
    /// A storage buffer that is only read.
    ReadOnly,
    /// A storage buffer.
    ReadWrite,
    /// A binding array of this many storage buffers.
    Array(u32),
}

/// A kernel's source, ready to compile. Only this crate makes one, so a backend can rely on what it says of its checks.
#[derive(Clone, Debug)]
pub struct Shader {
    pub(crate) source: String,
    pub(crate) entry_point: &'static str,
    /// Whether it needs indices to be clamped to their arrays, and loops to be bounded.
    pub(crate) checks_bounds: bool,
    pub(crate) bounds_loops: bool,
}

impl Shader {
    /// The WGSL.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The name of its entry point.
    pub fn entry_point(&self) -> &'static str {
        self.entry_point
    }
}

/// The index of the bind group that has the hyper-parameters alone, and changes between steps.
pub const HYPERPARAMETER_GROUP: usize = 1;

impl Kernel {
    /// The bindings of each bind group. wgpu keeps arrays apart from uniforms, so they are in the third.
    pub fn bindings(&self, options: &KernelOptions) -> [Vec<Binding>; 3] {
        use Binding::{Hyperparameters, Params, State, Status, Table};
        let mut own = vec![Params, Table { writable: true }];
        match self {
            Self::Stream(variant, views) => return stream_bindings(options, variant, views),
            Self::Decide { .. } | Self::TensorNorms { .. } => own.push(Status),
            Self::Prepare(_) => own.extend([Status, State(StateKind::Counters)]),
            Self::Fold => return [own, vec![], vec![]],
            Self::AdvanceLines(_) => {
                own.push(State(StateKind::Lines));
                return [own, vec![], vec![]];
            }
        }
        [own, vec![Hyperparameters], vec![]]
    }

    pub fn binding_type(&self, options: &KernelOptions, binding: Binding) -> BindingType {
        match (binding, self) {
            (Binding::Params, _) => BindingType::Uniform,
            (Binding::Table { writable: false } | Binding::Hyperparameters, _) => {
                BindingType::ReadOnly
            }
            (Binding::Array(_), Self::Stream(variant, _)) => {
                BindingType::Array(options.array_len(variant) as u32)
            }
            _ => BindingType::ReadWrite,
        }
    }

    pub fn rule(&self) -> Option<usize> {
        match *self {
            Self::Stream(Variant { rule, .. }, _) => rule,
            Self::Prepare(rule) | Self::AdvanceLines(rule) => Some(rule),
            _ => None,
        }
    }
}

fn stream_bindings(
    options: &KernelOptions,
    variant: &Variant,
    views: &ViewBindings,
) -> [Vec<Binding>; 3] {
    let mut own = vec![Binding::Params, Binding::Table { writable: variant.writes_table() }];
    own.extend(options.bound_state(variant).map(Binding::State));
    match variant.pass {
        Pass::GatherQ8 => own.extend(options.bound_state(variant).map(Binding::OldState)),
        Pass::CheckList => own.push(Binding::Stamps),
        _ => {}
    }
    let arrays = match views {
        ViewBindings::Listed(roles) => {
            own.extend((0..roles.len()).map(Binding::View));
            vec![]
        }
        ViewBindings::Arrays => {
            options.array_types(variant).into_iter().map(Binding::Array).collect()
        }
    };
    let before_prepare = variant.pass <= Pass::MeasureLines;
    let hyperparameters = (before_prepare || variant.column_lr).then_some(Binding::Hyperparameters);
    [own, hyperparameters.into_iter().collect(), arrays]
}

impl KernelOptions {
    /// How many ranges of the caller's buffers a kernel can have a binding each for.
    /// It fails if that is fewer than one tensor needs.
    pub fn listed_ranges(&self, variant: &Variant) -> Result<usize> {
        // The uniform is not a storage binding.
        let own = stream_bindings(self, variant, &ViewBindings::Listed(vec![])).concat().len() - 1;
        let roles = Role::each(&variant.dtypes).count();
        self.require_bindings((own + roles) as u64)?;
        let spare = self.limits.max_storage_buffers_per_shader_stage as usize - own;
        Ok(spare.min(self.tuning.max_slots as usize).max(roles))
    }
}
