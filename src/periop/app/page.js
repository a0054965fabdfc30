// Behaviour that Streamlit's widgets lack. Streamlit may run this script more than once.
if (!window.hasPeriopScript) {
  window.hasPeriopScript = true;

  document.addEventListener("click", (event) => {
    if (event.target.closest(".print-button")) window.print();
  });

  // Link each field to its error, for screen readers.
  const annotateFields = () => {
    document.querySelectorAll("[class*='st-key-field-']").forEach((field, index) => {
      const input = field.querySelector("input");
      const error = field.querySelector(".field-error");
      if (error) error.id = `field-error-${index}`;
      if (input && error) {
        input.setAttribute("aria-invalid", "true");
        input.setAttribute("aria-errormessage", error.id);
      } else if (input?.hasAttribute("aria-errormessage")) {
        input.removeAttribute("aria-invalid");
        input.removeAttribute("aria-errormessage");
      }
    });
    // Show a phone's numeric keypad, which has no minus sign on iOS.
    document
      .querySelectorAll("[class*='st-key-number-'] .stTextInput input:not([inputmode])")
      .forEach((input) => input.setAttribute("inputmode", "decimal"));
  };
  new MutationObserver(annotateFields).observe(document.body, { childList: true, subtree: true });
  annotateFields();
}
