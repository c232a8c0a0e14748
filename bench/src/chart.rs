//! The chart in the manual.

use crate::suite::short;

pub fn bars(rates: &[(&str, f64)]) -> String {
    let mut rates = rates.to_vec();
    rates.sort_by(|a, b| b.1.total_cmp(&a.1));
    let height = 50 + rates.len() * 26;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='220' y='24' font-weight='bold'>Flat entries a second, with an empty handler</text>\n"
    );
    for (row, (name, rate)) in rates.iter().enumerate() {
        let (top, width) = (40 + row * 26, 430.0 * rate / rates[0].1);
        let (line, fill) = (top + 14, if name.starts_with("stream-runtime") { "#1d5fd1" } else { "#a9b1bd" });
        svg += &format!(
            "<text x='212' y='{line}' text-anchor='end'>{name}</text>\
             <rect x='220' y='{top}' width='{width:.0}' height='19' fill='{fill}'/>\
             <text x='{:.0}' y='{line}'>{}</text>\n",
            226.0 + width,
            short(*rate)
        );
    }
    svg + "</svg>\n"
}
