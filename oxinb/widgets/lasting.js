/** After a reload JupyterLab no longer knows which output a display id stands for, so the still is found by its metadata. */
function initialize({ model }) {
  const renew = () => {
    const still = model.get("still");
    for (const { outputs } of (still.data && model.widget_manager.context?.model.cells) || []) {
      for (let at = 0; at < (outputs?.length ?? 0); at++) {
        const [own, wanted] = [outputs.get(at).metadata.oxinb, still.metadata.oxinb];
        if (own?.id === wanted.id && own.number < wanted.number) outputs.set(at, { output_type: "display_data", ...still });
      }
    }
  };
  model.on("change:still", renew);
  renew();
}

export default { initialize };
