# The paper's nine studies on nano models and 48 validation images. The ninth is the table of sizes.
# A dry run estimates 11.5 hours of one core, 5 of them for training; a whole run has not been timed.
# To use a model that is already trained, add --model NAME=PATH.
# At the paper's ε = 20 every method takes nearly all from these models, so each study also runs at ε = 4, which tells
# the methods apart.
datasets: {nwpu: nwpu}
limit: 48
train: {epochs: 5}
targets: [yolov5nu, yolov8n, yolov9t, yolo11n]
sizes: [advyolo-wf-s, advyolo-cf-s, advyolo-hf-s, yolov5su, yolov8s, yolo11s]
studies:
  1 and 2 every model against every other:
    show: [table, heatmap]
    grids:
      - {attacks: i-fgsm, sources: [yolov5n-anchor, yolov5nu, yolov8n, yolov9t, yolo11n], eps: [4, 20]}
  3 and 4 methods and their time:
    show: [table, gallery]
    grids:
      - {attacks: [i-fgsm, pgd-10], sources: best, eps: [4, 20]}
      - {attacks: [mi-fgsm, flipcolor-mi-fgsm, rcen-mi-fgsm], sources: yolov8n, eps: [4, 20]}
      - {attacks: [ensemble, cascade], sources: [[yolov5nu, yolov8n, yolo11n]], eps: [4, 20]}
      - {attacks: [adm-i-fgsm, vsm-mi-fgsm], sources: yolov5n-anchor, eps: [4, 20]}
      - {attacks: dba-ti-mi-fgsm, sources: [advyolo-wf-n, advyolo-cf-n, advyolo-hf-n], eps: [4, 20]}
      - {attacks: [noise, smooth-noise], eps: [4, 20]}
  5 the same attack from each source:
    show: [table, heatmap, surfaces]
    grids: {attacks: dba-ti-mi-fgsm, sources: [advyolo-cf-n, yolov5nu, yolov8n, yolo11n, yolov9t], eps: [4, 20]}
  6 steps:
    show: [table, steps]
    grids: {attacks: dba-ti-mi-fgsm, sources: advyolo-cf-n, eps: [4, 20], steps: [10, 25, 35]}
  7 momentum:
    show: [table, mu]
    grids: {attacks: dba-ti-mi-fgsm, sources: advyolo-cf-n, eps: [4, 20], mu: [0.1, 0.5, 1.0]}
  8 budget:
    show: [table, eps]
    grids: {attacks: [dba-ti-mi-fgsm, noise], sources: advyolo-cf-n, eps: [4, 10, 20, 30]}
