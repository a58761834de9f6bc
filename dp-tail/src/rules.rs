//! An input's settings, checked and compiled.

use regex::bytes::Regex;

use crate::envelope::Envelope;
use crate::find::{self, Finder};
use crate::{Error, Input};

pub(crate) struct Rules {
    pub(crate) input: Input,
    pub(crate) finder: Finder,
    pub(crate) first_line: Option<Regex>,
    pub(crate) envelope: Option<Envelope>,
}

impl Rules {
    pub(crate) fn new(input: &Input) -> Result<Self, Error> {
        input.line_options().check()?;
        let first_line = input.multiline.as_deref().map(|text| find::regex("multiline", text));
        Ok(Self {
            finder: Finder::new(input)?,
            first_line: first_line.transpose()?,
            envelope: Envelope::new(input)?,
            input: input.clone(),
        })
    }
}
