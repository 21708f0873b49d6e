//! The plot of growth, as SVG.

const LEFT: f64 = 290.0;
/// Pixels for each 1x.
const STEP: f64 = 27.0;

/// A bar for each measure: how many times as large it is with ten times the nodes.
pub fn growth(nodes: usize, ratios: &[(&str, f64)]) -> String {
    let (height, linear) = (50 + ratios.len() * 30, LEFT + STEP * 10.0);
    let mut lines = vec![
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='700' height='{height}' font-family='sans-serif' font-size='13'>"
        ),
        format!("<rect width='700' height='{height}' fill='white'/>"),
        format!(
            "<text x='10' y='20' font-weight='bold'>Growth from {nodes} to {} nodes</text>",
            nodes * 10
        ),
        format!("<path d='M{linear} 28V{height}' stroke='#888' stroke-dasharray='4'/>"),
        format!("<text x='{linear}' y='20' text-anchor='middle'>linear (10x)</text>"),
    ];
    for (row, (measure, ratio)) in ratios.iter().enumerate() {
        let (y, width) = (55 + row * 30, ratio * STEP);
        lines.push(format!("<text x='10' y='{y}'>{measure}</text>"));
        lines.push(format!(
            "<rect x='{LEFT}' y='{}' width='{width:.0}' height='20' fill='#3b6ea5'/>",
            y - 15
        ));
        lines.push(format!(
            "<text x='{:.0}' y='{y}'>{ratio:.1}x</text>",
            LEFT + width + 6.0
        ));
    }
    lines.join("\n") + "\n</svg>\n"
}
