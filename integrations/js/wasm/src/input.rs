//! Reads JavaScript values, with errors that say where in the caller's object the fault is.

use js_sys::{Array, ArrayBuffer, Function, Object, Symbol};
use wasm_bindgen::prelude::*;
use wgpu_optim::{Error, Result, Shape};

pub fn camel_case(snake_case: &str) -> String {
    let mut words = snake_case.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |name, word| name + &word[..1].to_ascii_uppercase() + &word[1..])
}

/// A value, and its place in the arguments, such as `options.groups[1].lr`.
pub struct Input {
    pub value: JsValue,
    path: String,
}

/// An object's properties. Each is taken once, and any that is left over is an error.
pub struct Fields {
    left: Vec<(String, Input)>,
    known: Vec<String>,
    path: String,
}

impl Input {
    pub fn new(path: impl Into<String>, value: JsValue) -> Self {
        Self { value, path: path.into() }
    }

    pub fn error(&self, problem: &str) -> Error {
        Error::Invalid(format!("`{}` {problem}", self.path))
    }

    fn expect<T>(&self, converted: Option<T>, wanted: &str) -> Result<T> {
        converted.ok_or_else(|| self.error(&format!("must be {wanted}")))
    }

    pub fn number(&self) -> Result<f64> {
        self.expect(self.value.as_f64().filter(|number| number.is_finite()), "a finite number")
    }

    pub fn integer<T: TryFrom<u64>>(&self) -> Result<T> {
        let whole = |number: &f64| {
            number.fract() == 0.0 && (0.0..=js_sys::Number::MAX_SAFE_INTEGER).contains(number)
        };
        let number = self.expect(self.value.as_f64().filter(whole), "a whole number, 0 or more")?;
        T::try_from(number as u64).map_err(|_| self.error("is too large"))
    }

    pub fn boolean(&self) -> Result<bool> {
        self.expect(self.value.as_bool(), "true or false")
    }

    pub fn string(&self) -> Result<String> {
        self.expect(self.value.as_string(), "a string")
    }

    pub fn function(&self) -> Result<Function> {
        self.expect(self.value.dyn_ref().cloned(), "a function")
    }

    /// The value that goes with the string that this is.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let given = self.value.as_string();
        let found = choices.iter().find(|(name, _)| Some(*name) == given.as_deref());
        found.map(|(_, value)| *value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
            self.error(&format!("must be {}", names.join(" or ")))
        })
    }

    /// Those of an array or a typed array.
    pub fn items(&self) -> Result<Vec<Input>> {
        let is_array = self.value.is_array() || ArrayBuffer::is_view(&self.value);
        let array = self.expect(is_array.then(|| Array::from(&self.value)), "an array")?;
        let item = |(index, value)| Self::new(format!("{}[{index}]", self.path), value);
        Ok(array.iter().enumerate().map(item).collect())
    }

    pub fn numbers(&self) -> Result<Vec<f64>> {
        self.items()?.iter().map(Self::number).collect()
    }

    /// An object's own properties in order, without those that are undefined.
    pub fn entries(&self) -> Result<Vec<(String, Input)>> {
        // An array or a `Map` would otherwise read as an object with odd keys, or with none.
        let plain = self.value.is_object() && !Symbol::iterator().js_in(&self.value);
        let object = self.expect(plain.then(|| self.value.unchecked_ref()), "a plain object")?;
        let entry = |pair: JsValue| {
            let pair: Array = pair.unchecked_into();
            let (key, value) = (pair.get(0).as_string()?, pair.get(1));
            let path = format!("{}.{key}", self.path);
            (!value.is_undefined()).then_some((key, Self::new(path, value)))
        };
        Ok(Object::entries(object).iter().filter_map(entry).collect())
    }

    pub fn fields(&self) -> Result<Fields> {
        Ok(Fields { left: self.entries()?, known: Vec::new(), path: self.path.clone() })
    }

    /// Names, each with a length or an array of dimensions.
    pub fn shapes(&self) -> Result<Vec<(String, Shape)>> {
        let shape = |input: Input| match input.value.as_f64() {
            Some(_) => input.integer::<u64>().map(Shape::from),
            None => input
                .items()?
                .iter()
                .map(Self::integer)
                .collect::<Result<Vec<u64>>>()
                .map(Shape::from),
        };
        self.entries()?.into_iter().map(|(name, input)| Ok((name, shape(input)?))).collect()
    }
}

impl Fields {
    pub fn take(&mut self, key: &str) -> Option<Input> {
        self.known.push(key.to_owned());
        let index = self.left.iter().position(|(own, _)| own == key)?;
        Some(self.left.remove(index).1)
    }

    pub fn require(&mut self, key: &str) -> Result<Input> {
        self.take(key).ok_or_else(|| Error::Invalid(format!("`{}` needs `{key}`", self.path)))
    }

    /// A property that may be absent, converted.
    pub fn get<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&Input) -> Result<T>,
    ) -> Result<Option<T>> {
        self.take(key).as_ref().map(read).transpose()
    }

    /// Overwrites `target` if the property is there.
    pub fn update<T>(
        &mut self,
        key: &str,
        read: fn(&Input) -> Result<T>,
        target: &mut T,
    ) -> Result<()> {
        if let Some(value) = self.get(key, read)? {
            *target = value;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.left.first().map_or(Ok(()), |(_, input)| {
            Err(input.error(&format!("is unknown here; the options are {}", self.known.join(", "))))
        })
    }
}
