//! Records that host and shader share. Each is declared once, and its WGSL is generated.

use std::borrow::Cow;
use std::fmt::Write;

use bytemuck::{Pod, Zeroable};

/// A `bool` as the 32 bits that a buffer holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Flag(u32);

impl From<bool> for Flag {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

/// A field's type in WGSL.
#[derive(Clone, Debug)]
pub enum Type {
    U32,
    F32,
    Bool,
    Vec4f,
    Struct(&'static Declaration),
}

/// A Rust type that a record can hold.
pub trait Field: Pod {
    const TYPE: Type;
}

impl Field for u32 {
    const TYPE: Type = Type::U32;
}

impl Field for f32 {
    const TYPE: Type = Type::F32;
}

impl Field for Flag {
    const TYPE: Type = Type::Bool;
}

impl Field for [f32; 4] {
    const TYPE: Type = Type::Vec4f;
}

/// A record's name and fields.
#[derive(Clone, Debug)]
pub struct Declaration {
    pub name: &'static str,
    pub fields: Cow<'static, [(&'static str, Type)]>,
}

/// Declares a record as a Rust struct, with its `DECLARATION` and its size in `WORDS`.
macro_rules! record {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $ty:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $ty,)*
        }

        #[allow(dead_code, reason = "the host never lays out some records")]
        impl $name {
            pub const WORDS: u32 = size_of::<Self>() as u32 / 4;
            pub const DECLARATION: Declaration = Declaration {
                name: stringify!($name),
                fields: std::borrow::Cow::Borrowed(&[$((stringify!($field), <$ty as Field>::TYPE),)*]),
            };
        }

        impl Field for $name {
            const TYPE: Type = Type::Struct(&Self::DECLARATION);
        }
    )*};
}
pub(super) use record;

impl Type {
    fn name(&self) -> &'static str {
        match self {
            Self::U32 => "u32",
            Self::F32 => "f32",
            Self::Bool => "bool",
            Self::Vec4f => "vec4f",
            Self::Struct(declaration) => declaration.name,
        }
    }

    /// The path from `value` to each of its words, with that word's type.
    fn words(&self, value: String) -> Vec<(String, Self)> {
        match self {
            Self::Vec4f => (0..4).map(|lane| (format!("{value}[{lane}]"), Self::F32)).collect(),
            Self::Struct(declaration) => declaration.words_of(&value),
            scalar => vec![(value, scalar.clone())],
        }
    }
}

impl Declaration {
    fn words_of(&self, value: &str) -> Vec<(String, Type)> {
        self.fields.iter().flat_map(|(name, ty)| ty.words(format!("{value}.{name}"))).collect()
    }

    pub fn words(&self) -> u32 {
        self.words_of("").len() as u32
    }

    /// `StepParams` as `step_params`.
    pub fn snake_name(&self) -> String {
        let lower = |(index, letter): (usize, char)| {
            let gap = if index > 0 && letter.is_uppercase() { "_" } else { "" };
            format!("{gap}{}", letter.to_lowercase())
        };
        self.name.char_indices().map(lower).collect()
    }

    /// The struct, and its size as a constant.
    pub fn wgsl(&self) -> String {
        let mut wgsl = format!("struct {} {{\n", self.name);
        self.fields.iter().for_each(|(name, ty)| _ = writeln!(wgsl, "    {name}: {},", ty.name()));
        let constant = self.snake_name().to_uppercase();
        wgsl + &format!("}}\nconst {constant}_WORDS = {}u;\n", self.words())
    }

    /// A function that reads the first `words` of the record from an `array<u32>`.
    pub fn loader(&self, function: &str, buffer: &str, words: u32) -> String {
        let name = self.name;
        let mut wgsl = format!("fn {function}(at: u32) -> {name} {{\n    var record: {name};\n");
        for (index, (path, ty)) in (0..words).zip(self.words_of("record")) {
            let word = format!("{buffer}[at + {index}u]");
            _ = match ty {
                Type::F32 => writeln!(wgsl, "    {path} = bitcast<f32>({word});"),
                Type::Bool => writeln!(wgsl, "    {path} = {word} != 0u;"),
                _ => writeln!(wgsl, "    {path} = {word};"),
            };
        }
        wgsl + "    return record;\n}\n"
    }

    /// A function that writes the record to an `array<u32>`.
    pub fn storer(&self, function: &str, buffer: &str) -> String {
        let mut wgsl = format!("fn {function}(at: u32, record: {}) {{\n", self.name);
        for (index, (path, ty)) in self.words_of("record").into_iter().enumerate() {
            let convert = if matches!(ty, Type::F32) { "bitcast<u32>" } else { "u32" };
            _ = writeln!(wgsl, "    {buffer}[at + {index}u] = {convert}({path});");
        }
        wgsl + "}\n"
    }
}
