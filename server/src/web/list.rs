//! What every list has: a search, filters, a count, pages and CSV.

use axum::http::header;
use axum::response::{IntoResponse as _, Response};
use maud::{Markup, html};

use super::links::link;
use super::visit::Visit;
use crate::app::{Error, Result};
use crate::spreadsheet;

pub(super) const PAGE_LENGTH: u32 = 50;
/// One more than a download may have, so that a list that is too long is noticed.
pub(super) const DOWNLOAD_LIMIT: u32 = 100_001;

pub(super) struct List<'a> {
    pub visit: &'a Visit,
    pub path: &'a str,
    /// These are the fields that take text, each with its label.
    pub inputs: &'a [(&'a str, &'a str)],
    /// This field takes one of these values, or none.
    pub choice: Option<(&'a str, &'a [&'a str])>,
}

impl List<'_> {
    /// This many rows come before the page that is asked for.
    pub fn offset(&self) -> u32 {
        let page = self.visit.field("page").parse::<u32>().unwrap_or(1);
        (page.clamp(1, DOWNLOAD_LIMIT / PAGE_LENGTH) - 1) * PAGE_LENGTH
    }

    pub fn page_of<'r, T>(&self, rows: &'r [T]) -> &'r [T] {
        let rest = rows.get(self.offset() as usize..).unwrap_or_default();
        rest.get(..PAGE_LENGTH as usize).unwrap_or(rest)
    }

    /// Whether any of the texts has what was searched for, in any case.
    pub fn finds<'t>(&self, texts: impl IntoIterator<Item = &'t String>) -> bool {
        let sought = self.visit.field("q").trim().to_lowercase();
        texts.into_iter().any(|text| text.to_lowercase().contains(&sought))
    }

    /// `matches` were counted up to `most`. `table` has one page of them.
    pub fn render(&self, matches: usize, most: u32, table: &Markup) -> Markup {
        let is_capped = matches >= most as usize;
        let listed = if is_capped { most as usize - 1 } else { matches };
        let first = self.offset() as usize;
        let last = listed.min(first + PAGE_LENGTH as usize);
        let page = first / PAGE_LENGTH as usize + 1;
        html! {
            (self.form())
            section {
                @if first >= listed {
                    p.empty { "Nothing matches." }
                } @else {
                    p #count {
                        (first + 1) "–" (last) " of " @if is_capped { "more than " (listed) } @else { (matches) }
                        " · " a href=(self.link_with("format", "csv")) { "Download CSV" }
                    }
                    (table)
                }
                @if page > 1 || last < listed {
                    nav.pages aria-label="Pages" {
                        @if page > 1 { a href=(self.link_with("page", &(page - 1).to_string())) rel="prev" { "Previous" } }
                        @if last < listed { a href=(self.link_with("page", &(page + 1).to_string())) rel="next" { "Next" } }
                    }
                }
            }
        }
    }

    pub fn download<const N: usize>(
        &self,
        header: [&str; N],
        records: impl IntoIterator<Item = [String; N]>,
    ) -> Result<Response> {
        let records: Vec<Vec<String>> = records.into_iter().map(Vec::from).collect();
        if records.len() >= DOWNLOAD_LIMIT as usize {
            let most = DOWNLOAD_LIMIT - 1;
            return Err(Error::input(format!(
                "a download has up to {most} rows; narrow the filter, or use the command line's -o csv"
            )));
        }
        let body = spreadsheet::csv(&header, records.into_iter()).map_err(Error::internal)?;
        let disposition = format!("attachment; filename=\"{}.csv\"", self.path);
        Ok((
            [(header::CONTENT_TYPE, "text/csv; charset=utf-8"), (header::CONTENT_DISPOSITION, &disposition)],
            body,
        )
            .into_response())
    }

    fn form(&self) -> Markup {
        let visit = self.visit;
        let has_control = |name: &str| {
            self.inputs.iter().any(|(input, _)| *input == name)
                || self.choice.is_some_and(|(field, _)| field == name)
        };
        let others = visit.query.iter().filter(|(name, _)| !has_control(name) && *name != "page");
        html! {
            form.filter action=(self.path) role="search" {
                @for (name, label) in self.inputs { label { (label) input name=(name) value=(visit.field(name)); } }
                @if let Some((name, choices)) = self.choice {
                    label {
                        (name)
                        select name=(name) {
                            option value="" { "any" }
                            @for choice in choices { option selected[visit.field(name).eq_ignore_ascii_case(choice)] { (choice) } }
                        }
                    }
                }
                // A link may have narrowed the list in a way that has no field of its own. `name` says whose page it is.
                @for (name, value) in others {
                    @if name == "name" {
                        input type="hidden" name=(name) value=(value);
                    } @else {
                        label.tick { input type="checkbox" name=(name) value=(value) checked; span { (name) ": " (value) } }
                    }
                }
                button { "Filter" }
            }
        }
    }

    fn link_with(&self, name: &str, value: &str) -> String {
        let kept = self.visit.query.iter().filter(|(field, _)| *field != "page");
        let mut query = Vec::from_iter(kept.map(|(field, value)| (field.as_str(), value.as_str())));
        query.push((name, value));
        link(self.path, &query)
    }
}
