//! A setting as its user wrote it, and where.

use crate::api::Reason;
use crate::domain::request::Request;
use crate::runtime::ReadyCondition;
use std::fmt::Display;

pub struct Setting {
    field: String,
    text: String,
}

impl Setting {
    /// An empty one is none.
    pub fn given(field: &str, text: Option<&str>) -> Option<Self> {
        text.filter(|text| !text.is_empty()).map(|text| Self {
            field: field.into(),
            text: text.into(),
        })
    }

    /// A claim's annotation, or else its class's parameter.
    pub fn of_claim(request: &Request, annotation: &str, parameter: &str) -> Option<Self> {
        let own = Self::given(annotation, request.own_claim()?.meta.annotation(annotation));
        let field = format!("parameter {parameter} of its StorageClass");
        own.or_else(|| Self::given(&field, request.class?.parameters.get(parameter)))
    }

    pub fn is_never(&self) -> bool {
        self.text.trim().eq_ignore_ascii_case("never")
    }

    pub fn into_text(self) -> String {
        self.text.trim().into()
    }

    pub fn parse<T, E: Display>(self, parse: impl Fn(&str) -> Result<T, E>) -> Result<T, ReadyCondition> {
        parse(&self.text).map_err(|why| Reason::InvalidSpec.because(format!("{}: {why}", self.field)))
    }
}
