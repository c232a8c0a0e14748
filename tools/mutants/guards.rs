//! Finds the guards in a Lua script.

use std::ops::Range;

/// Where each condition stands that an `if`, an `and` or an `or` decides by.
pub fn guards(script: &str) -> Vec<Range<usize>> {
    let (mut guards, mut before) = (Vec::new(), "");
    for line in script.lines().map(str::trim).filter(|line| !line.starts_with("--")) {
        let condition = if ["if", "elseif"].contains(&before) { Some(line) } else { condition(line) };
        for part in condition.into_iter().flat_map(|it| it.split(" and ")).flat_map(|it| it.split(" or ")) {
            let guard = balanced(part);
            let start = guard.as_ptr().addr() - script.as_ptr().addr();
            // A literal decides nothing.
            if guard.len() >= 3
                && !["false", "nil", "not"].contains(&guard)
                && guard.starts_with(|first: char| first.is_alphabetic() || "#(".contains(first))
            {
                guards.push(start..start + guard.len());
            }
        }
        before = line;
    }
    guards
}

fn condition(line: &str) -> Option<&str> {
    let after = |word| line.strip_prefix(word);
    if let Some(rest) = after("if ").or(after("elseif ")).or(after("or ")).or(after("and ")) {
        return rest.split(" then").next();
    }
    if let Some(rest) = after("while has_more_arguments() and ") {
        return rest.strip_suffix(" do");
    }
    // A decision that is named or returned.
    let is_named = |(name, _): &(&str, &str)| name.starts_with("local ") && !name.contains([',', '(']);
    let value = after("return ").or(line.split_once(" = ").filter(is_named).map(|(_, value)| value))?;
    let value = value.trim_end_matches(" and 1 or 0");
    (!value.starts_with('{') && (value.contains(" and ") || value.contains(" or "))).then_some(value)
}

/// Leaves out what belongs to a larger expression: brackets that open or close outside this part, and other arguments.
fn balanced(part: &str) -> &str {
    // Where the current operand begins, within each bracket that is open.
    let mut starts = vec![0];
    for (at, letter) in part.char_indices() {
        match letter {
            '(' | '{' | '[' => starts.push(at + 1),
            ')' | '}' | ']' | ',' if starts.len() == 1 => return part[..at].trim(),
            ')' | '}' | ']' => _ = starts.pop(),
            ',' => starts.last_mut().into_iter().for_each(|start| *start = at + 1),
            _ => {}
        }
    }
    part[starts.pop().unwrap_or(0)..].trim()
}
