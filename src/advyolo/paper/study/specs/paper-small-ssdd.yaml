# Studies 3 to 5 of paper-small on SSDD, which has ships in radar images. It must be on disk: add --data PATH.
# A dry run estimates 7.5 hours of one core, 5 of them for training; a whole run has not been timed.
# To use a model that is already trained on SSDD, add --model NAME=PATH.
datasets: {ssdd: ssdd}
limit: 48
train: {epochs: 5}
targets: [yolov5nu, yolov8n, yolov9t, yolo11n]
studies:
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
