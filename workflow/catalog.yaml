# The built-in data sets. `loader` is a module in datasets/, by default of the same name.
# `memory_mb` and `minutes` bound any one job on that data set.
datasets:
  year_prediction:
    {label: YearPredictionMSD, task: regression, files: [YearPredictionMSD.txt.zip],
     memory_mb: 2000, minutes: 240}
  year_prediction_subset:
    {label: "YearPredictionMSD (7,000-row subset)", task: regression, loader: year_prediction,
     files: [YearPredictionMSD_subset_random7000.txt]}
  german_credit: {label: German Credit, task: classification, files: [german.data]}
  breast_cancer: {label: Breast Cancer, task: classification, files: []}
  credit_default:
    {label: Credit Default, task: classification, files: [default_of_credit_card_clients.csv]}
  online_shoppers:
    {label: Online Shoppers, task: classification, files: [online_shoppers_intention.csv]}
  heart_disease: {label: Heart Disease, task: classification, files: [processed.cleveland.data]}
  california_housing: {label: California Housing, task: regression, files: [cal_housing.tgz]}
  abalone: {label: Abalone, task: regression, files: [abalone.data]}
  wine_red:
    {label: Wine Quality (Red), task: regression, loader: wine, files: [winequality-red.csv]}
  wine_red_and_white:
    {label: Wine Quality (red and white), task: regression, loader: wine,
     files: [winequality-red.csv, winequality-white.csv]}
  diabetes: {label: Diabetes, task: regression, files: []}
  auto_mpg: {label: Auto MPG, task: regression, files: [auto-mpg.data]}

# Each file's checksum, where its publisher serves it, and a zip archive that also holds it.
files:
  YearPredictionMSD.txt.zip:
    sha256: 06f801af323bb7798e800583acce4ea1ed2697ac12c23f4424aea0a7a3d09e11
    urls:
      - https://archive.ics.uci.edu/static/public/203/yearpredictionmsd.zip
      - https://archive.ics.uci.edu/ml/machine-learning-databases/00203/YearPredictionMSD.txt.zip
  # No publisher serves this sample, so it comes only from a mirror.
  YearPredictionMSD_subset_random7000.txt:
    sha256: 8a4ce8cb596a43893e201b0b4727fed26d2547da832b872804f8dcb84813a15b
    urls: []
  german.data:
    sha256: b21f3d81db8071257d5ff1deaeba1fd4303b62712e6fcc9715c7a86202cb5871
    urls:
      - https://archive.ics.uci.edu/ml/machine-learning-databases/statlog/german/german.data
    archive:
      url: https://archive.ics.uci.edu/static/public/144/statlog+german+credit+data.zip
      sha256: e12d9d5def6845c0622634a1cd2ab87fa470668c4298f1ec52a4e403376a435b
  default_of_credit_card_clients.csv:
    sha256: 45bcf4df62ff2e237a74eb155cabfb4bbbc171219a0637daef44fdad07503dd0
    urls:
      - https://archive.ics.uci.edu/static/public/350/data.csv
  online_shoppers_intention.csv:
    sha256: b3055ee355f59134d851d32641183cb4a8b45def7124d2f50442a042f358e0d9
    urls:
      - https://archive.ics.uci.edu/ml/machine-learning-databases/00468/online_shoppers_intention.csv
    archive:
      url: https://archive.ics.uci.edu/static/public/468/online+shoppers+purchasing+intention+dataset.zip
      sha256: 2972e6184d3ad7beaaa831d9fc2b059dc3ee29df69d1ec593c466a5cd8485d14
  processed.cleveland.data:
    sha256: a74b7efa387bc9d108d7d0115d831fe9b414b29ae7124f331b622b4efa0427c8
    urls:
      - https://archive.ics.uci.edu/ml/machine-learning-databases/heart-disease/processed.cleveland.data
    archive:
      url: https://archive.ics.uci.edu/static/public/45/heart+disease.zip
      sha256: b17cd273da9ce1caa4710fce80227ea454d4dbf9fcbc8e6a9121672751563adc
  cal_housing.tgz:
    sha256: aaa5c9a6afe2225cc2aed2723682ae403280c4a3695a2ddda4ffb5d8215ea681
    urls:
      - https://ndownloader.figshare.com/files/5976036
      - https://api.figshare.com/v2/file/download/5976036
  abalone.data:
    sha256: de37cdcdcaaa50c309d514f248f7c2302a5f1f88c168905eba23fe2fbc78449f
    urls:
      - https://archive.ics.uci.edu/ml/machine-learning-databases/abalone/abalone.data
    archive:
      url: https://archive.ics.uci.edu/static/public/1/abalone.zip
      sha256: 755a6a67c5b266961a3f149ea13be2cfb6e6c727e48cee3c83bc0b4526210ee4
  winequality-red.csv:
    sha256: 4a402cf041b025d4566d954c3b9ba8635a3a8a01e039005d97d6a710278cf05e
    urls:
      - https://archive.ics.uci.edu/ml/machine-learning-databases/wine-quality/winequality-red.csv
    archive:
      url: https://archive.ics.uci.edu/static/public/186/wine+quality.zip
      sha256: 3ed56667f4b828242bd732d7d1dd7f2861e54432239d7fa63877014cbb0304d4
  winequality-white.csv:
    sha256: 76c3f809815c17c07212622f776311faeb31e87610d52c26d87d6e361b169836
    urls:
      - https://archive.ics.uci.edu/ml/machine-learning-databases/wine-quality/winequality-white.csv
    archive:
      url: https://archive.ics.uci.edu/static/public/186/wine+quality.zip
      sha256: 3ed56667f4b828242bd732d7d1dd7f2861e54432239d7fa63877014cbb0304d4
  auto-mpg.data:
    sha256: 48b830e11feee5572525f8f1691ddb9d38d3d7b7063edcd8fca672c2a5e17d8d
    urls:
      - https://archive.ics.uci.edu/ml/machine-learning-databases/auto-mpg/auto-mpg.data
    archive:
      url: https://archive.ics.uci.edu/static/public/9/auto+mpg.zip
      sha256: 5fc1507522b73b8050d3aa45df51eefe1b666ae5f428a5f1347b6483339f1003
