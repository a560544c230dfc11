import "./editor.css";
import "./output.css";
